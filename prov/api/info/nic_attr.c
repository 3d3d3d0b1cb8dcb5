/* libfabric copies, prints and frees a nic only through its own calls. The plugin is never unloaded. */
#include <stdio.h>
#include <weft/base/alloc.h>
#include "api/core/object.h"
#include "nic_attr.h"

struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
};

enum {
	TEXTS = 8
};

struct texts {
	char **at[TEXTS];
};

/* Each is an allocation of its own, as in other providers, since a consumer may replace one. */
static struct texts texts_of(const struct fid_nic *nic)
{
	struct fi_device_attr *device = nic->device_attr;

	return (struct texts){ { &device->name, &device->device_id, &device->device_version,
				 &device->vendor_id, &device->driver, &device->firmware,
				 &nic->link_attr->address, &nic->link_attr->network_type } };
}

static int nic_close(struct fid *fid)
{
	struct nic *nic = weft_container(fid, struct nic, fid.fid);
	struct texts texts = texts_of(&nic->fid);

	for (size_t i = 0; i < TEXTS; i++)
		free(*texts.at[i]);
	free(nic);
	return 0;
}

/* An empty text becomes NULL, which stands for unknown. */
static struct fid_nic *duplicate(const struct fid_nic *from)
{
	struct nic *nic = weft_malloc(sizeof(*nic));
	struct texts texts;
	bool whole = true;

	if (!nic)
		return NULL;
	*nic = (struct nic){ { from->fid, &nic->device, &nic->bus, &nic->link, NULL },
			     *from->device_attr,
			     *from->bus_attr,
			     *from->link_attr };
	texts = texts_of(&nic->fid);
	for (size_t i = 0; i < TEXTS; i++) {
		const char *text = *texts.at[i];
		bool known = text && *text;

		*texts.at[i] = known ? weft_allocated(strdup(text)) : NULL;
		whole &= !known || *texts.at[i];
	}
	if (whole)
		return &nic->fid;
	nic_close(&nic->fid.fid);
	return NULL;
}

/* After a failure fi_dupinfo closes what it finds in the copy, which must not be the original. */
static int nic_control(struct fid *fid, int command, void *argument)
{
	struct fid_nic **copy = argument;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	if (!copy)
		return -FI_EINVAL;
	*copy = duplicate(weft_container(fid, struct fid_nic, fid));
	return *copy ? 0 : -FI_ENOMEM;
}

static const char *shown(const char *text)
{
	return text ?: "(null)";
}

/* The text so far is in the buffer, and the room is what is left behind it. */
static int nic_tostr(const struct fid *fid, char *buffer, size_t room)
{
	const struct fid_nic *nic = (const struct fid_nic *)(const void *)fid;
	const struct fi_device_attr *device = nic->device_attr;
	const struct fi_pci_attr *pci = &nic->bus_attr->attr.pci;
	const struct fi_link_attr *link = nic->link_attr;
	char bus[256] = "FI_BUS_UNKNOWN";

	if (!room)
		return 0;
	if (nic->bus_attr->bus_type == FI_BUS_PCI)
		snprintf(bus, sizeof(bus),
			 "FI_BUS_PCI\n"
			 "            fi_pci_attr:\n"
			 "                domain_id: %u\n"
			 "                bus_id: %u\n"
			 "                device_id: %u\n"
			 "                function_id: %u",
			 pci->domain_id, pci->bus_id, pci->device_id, pci->function_id);
	snprintf(buffer + strlen(buffer), room,
		 "    nic:\n"
		 "        fi_device_attr:\n"
		 "            name: %s\n"
		 "            device_id: %s\n"
		 "            device_version: %s\n"
		 "            vendor_id: %s\n"
		 "            driver: %s\n"
		 "            firmware: %s\n"
		 "        fi_bus_attr:\n"
		 "            bus_type: %s\n"
		 "        fi_link_attr:\n"
		 "            address: %s\n"
		 "            mtu: %zu\n"
		 "            speed: %zu\n"
		 "            state: FI_LINK_UP\n"
		 "            network_type: %s\n",
		 shown(device->name), shown(device->device_id), shown(device->device_version),
		 shown(device->vendor_id), shown(device->driver), shown(device->firmware), bus,
		 shown(link->address), link->mtu, link->speed, shown(link->network_type));
	return 0;
}

static struct fi_ops nic_ops = {
	.size = sizeof(struct fi_ops),
	.close = nic_close,
	.bind = weft_no_bind,
	.control = nic_control,
	.ops_open = weft_no_ops_open,
	.tostr = nic_tostr,
	.ops_set = weft_no_ops_set,
};

static struct fid_nic *nic_of(struct weft_resource resource)
{
	struct weft_port_info *port = &resource.info;
	char device_id[16], version[16], vendor_id[16];
	struct fi_device_attr device = { resource.device, device_id,	version,
					 vendor_id,	  port->driver, port->firmware };
	struct fi_link_attr link = { port->address, port->mtu, port->speed, FI_LINK_UP,
				     (char *)weft_link_layer(port->network) };

	snprintf(device_id, sizeof(device_id), "0x%04x", port->device_id);
	snprintf(version, sizeof(version), "%u", port->version);
	snprintf(vendor_id, sizeof(vendor_id), "0x%04x", port->vendor_id);
	return duplicate(&(struct fid_nic){ weft_fid(FI_CLASS_NIC, NULL, &nic_ops), &device,
					    &port->bus, &link, NULL });
}

bool weft_info_set_nic(struct fi_info *info, const struct weft_resource *resource)
{
	if (info->nic)
		fi_close(&info->nic->fid);
	info->nic = resource->device[0] ? nic_of(*resource) : NULL;
	return info->nic || !resource->device[0];
}
