/* fi_getinfo. */
#include <arpa/inet.h>
#include <stdio.h>
#include <rdma/fi_ext_weft.h>
#include "rig/rig.h"

static struct fi_info *plain_hints(void)
{
	return rig_hints(&(struct rig_ep_options){ .remaps = true });
}

static struct fi_info *get(const struct fi_info *hints)
{
	struct fi_info *info;

	rig_ok(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &info));
	return info;
}

static void check_attributes(const struct fi_info *info)
{
	const uint64_t caps = FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ |
			      FI_REMOTE_WRITE | FI_FENCE | FI_LOCAL_COMM | FI_REMOTE_COMM;

	rig_equal(info->caps & caps, caps);
	rig_equal(info->mode, 0);
	rig_equal(info->ep_attr->type, FI_EP_RDM);
	rig_equal(info->ep_attr->protocol, FI_PROTO_WEFT);
	rig_equal(info->tx_attr->inject_size, INJECT_SIZE);
	rig_equal(info->tx_attr->iov_limit, IOV_LIMIT);
	rig_equal(info->tx_attr->rma_iov_limit, IOV_LIMIT);
	rig_equal(info->tx_attr->caps & (FI_REMOTE_READ | FI_REMOTE_WRITE), 0);
	rig_equal(info->rx_attr->caps & (FI_READ | FI_WRITE), 0);
	rig_equal(info->domain_attr->mr_mode, 0);
	rig_equal(info->domain_attr->mr_iov_limit, 1);
	rig_equal(info->domain_attr->mr_key_size, 8);
	rig_equal(info->domain_attr->cq_data_size, 8);
	rig_equal(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
	rig_equal(info->domain_attr->data_progress, FI_PROGRESS_AUTO);
}

RIG_TEST(discovery, lists_a_domain_for_each_port_or_else_the_interface, ALONE)
{
	struct fi_info *list = get(NULL);
	size_t count = 0, place = 0;
	char path[256];

	check_attributes(list);
	for (const struct fi_info *info = list; info; info = info->next, count++) {
		const char *name = info->domain_attr->name;

		snprintf(path, sizeof(path), "/sys/class/%s/%.*s",
			 rig_on_verbs(rig->link) ? "infiniband" : "net", (int)strcspn(name, ":"),
			 name);
		rig_check(!access(path, F_OK), "there is no %s", path);
	}
	/* Each is listed for both types of endpoint, and all that are RDM come first. */
	rig_true(count && count % 2 == 0 && (rig_on_verbs(rig->link) || count == 2));
	for (const struct fi_info *info = list; info; info = info->next)
		rig_equal(info->ep_attr->type, place++ < count / 2 ? FI_EP_RDM : FI_EP_MSG);
	fi_freeinfo(list);
}

static void admit_utility_providers(struct rig *rig)
{
	setenv("FI_PROVIDER", RIG_PROVIDER ",ofi_rxm,ofi_rxd", 1);
}

RIG_TEST(discovery, never_lists_weft_under_a_utility_provider, ALONE,
	 .prepare = admit_utility_providers)
{
	static const enum fi_ep_type types[] = { FI_EP_UNSPEC, FI_EP_RDM, FI_EP_MSG };
	struct fi_info *hints = fi_allocinfo();

	for (size_t i = 0; i <= RIG_COUNT(types); i++) {
		struct fi_info *list;

		hints->ep_attr->type = types[i % RIG_COUNT(types)];
		list = get(i < RIG_COUNT(types) ? hints : NULL);
		for (const struct fi_info *info = list; info; info = info->next)
			rig_check(!strcmp(info->fabric_attr->prov_name, RIG_PROVIDER),
				  "%s is listed", info->fabric_attr->prov_name);
		fi_freeinfo(list);
	}
	fi_freeinfo(hints);
}

static void hide_weft_from_rank_1(struct rig *rig)
{
	if (rig->rank == 1)
		setenv("FI_PROVIDER_PATH", "/nonexistent", 1);
}

/* The built-in providers may open devices as libfabric starts, so rank 1 shows their share. */
RIG_TEST_ALL(discovery, leaves_no_descriptor_or_thread_behind, .ranks = 2, .bare = true,
	     .prepare = hide_weft_from_rank_1)
{
	size_t descriptors = count_descriptors();
	size_t threads = count_threads();
	struct fi_info *info = NULL;

	rig_equal(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, NULL, &info),
		  rig->rank == 1 ? -FI_ENODATA : 0);
	fi_freeinfo(info);
	descriptors = count_descriptors() - descriptors;
	threads = count_threads() - threads;
	if (rig->rank == 1) {
		rig->board[0] = descriptors;
		rig->board[1] = threads;
	}
	rig_barrier(rig);
	rig_equal(descriptors, rig->board[0]);
	rig_equal(threads, rig->board[1]);
}

RIG_TEST(discovery, gives_what_was_asked_and_no_other_primary_capability, ALONE)
{
	const struct rig_ep_options options = {
		.caps = FI_RMA | FI_WRITE,
		.threading = FI_THREAD_DOMAIN,
		.order = FI_ORDER_RMA_WAW,
		.op_flags = FI_DELIVERY_COMPLETE,
		.av_type = FI_AV_MAP,
	};
	struct fi_info *hints = rig_hints(&options);
	struct fi_info *info;

	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
	hints->tx_attr->size = 5000;
	info = get(hints);
	rig_equal(info->caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE),
		  options.caps);
	rig_equal(info->mode, 0);
	rig_equal(info->domain_attr->threading, options.threading);
	rig_equal(info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
	rig_equal(info->domain_attr->av_type, options.av_type);
	rig_equal(info->tx_attr->op_flags, options.op_flags);
	rig_true(info->tx_attr->msg_order & options.order);
	rig_true(info->tx_attr->size >= 5000);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

RIG_TEST(discovery, takes_its_own_answer_and_bare_structures_as_hints, ALONE)
{
	struct fi_info *list = get(&(struct fi_info){ .caps = FI_ATOMIC });

	for (const struct fi_info *entry = list; entry; entry = entry->next) {
		struct fi_info *again = get(entry);

		rig_true(!strcmp(again->domain_attr->name, entry->domain_attr->name));
		rig_equal(again->caps, entry->caps);
		rig_true(!again->next);
		fi_freeinfo(again);
	}
	fi_freeinfo(list);
}

static void log_at_info(struct rig *rig)
{
	setenv("FI_LOG_LEVEL", "info", 1);
	setenv("FI_LOG_PROV", RIG_PROVIDER, 1);
}

/* Frees the hints. */
static void check_refusal(struct fi_info *hints, const char *reason)
{
	static char log[TEXT_MAX];

	rig_equal(getinfo_printing(hints, log), -FI_ENODATA);
	rig_check(strstr(log, reason), "the log does not name %s: %s", reason, log);
	fi_freeinfo(hints);
}

#define REFUSES(field, value, reason)                   \
	do {                                            \
		struct fi_info *hints = plain_hints();  \
		hints->field = (value);                 \
		RIG_HERE(check_refusal(hints, reason)); \
	} while (0)

RIG_TEST(discovery, refuses_hints_that_it_cannot_meet_and_logs_why, ALONE, .prepare = log_at_info)
{
	static char log[TEXT_MAX];

	/* Keeps what libfabric logs as it starts off the terminal. */
	rig_ok(getinfo_printing(NULL, log));
	REFUSES(caps, FI_RMA | FI_HMEM, "FI_HMEM");
	REFUSES(caps, FI_RMA | FI_RMA_PMEM, "FI_RMA_PMEM");
	REFUSES(addr_format, FI_ADDR_PSMX2, "addr_format");
	REFUSES(ep_attr->type, FI_EP_DGRAM, "type");
	REFUSES(ep_attr->protocol, FI_PROTO_RXM, "protocol");
	REFUSES(ep_attr->max_msg_size, SIZE_MAX, "max_msg_size");
	REFUSES(tx_attr->inject_size, INJECT_SIZE + 1, "inject_size");
	REFUSES(tx_attr->iov_limit, IOV_LIMIT + 1, "iov_limit");
	REFUSES(tx_attr->rma_iov_limit, IOV_LIMIT + 1, "rma_iov_limit");
	REFUSES(tx_attr->op_flags, FI_COMMIT_COMPLETE, "op_flags");
	REFUSES(domain_attr->cq_data_size, 9, "cq_data_size");
	REFUSES(domain_attr->mr_iov_limit, 2, "mr_iov_limit");
	REFUSES(domain_attr->name, strdup("elsewhere"), "domain");
	REFUSES(fabric_attr->name, strdup("elsewhere"), "fabric");
}

static void check_loopback_address(const struct sockaddr_in *address, size_t size)
{
	rig_equal(size, sizeof(*address));
	rig_equal(address->sin_family, AF_INET);
	rig_equal(ntohl(address->sin_addr.s_addr), INADDR_LOOPBACK);
	rig_equal(ntohs(address->sin_port), 9228);
}

RIG_TEST(discovery, turns_a_node_and_service_into_a_socket_address, ALONE)
{
	struct fi_info *hints = plain_hints();
	struct fi_info *info;

	rig_ok(fi_getinfo(RIG_API_VERSION, "127.0.0.1", "9228", FI_SOURCE, hints, &info));
	rig_equal(info->addr_format, FI_SOCKADDR_IN);
	check_loopback_address(info->src_addr, info->src_addrlen);
	rig_true(!info->dest_addr);
	fi_freeinfo(info);

	rig_ok(fi_getinfo(RIG_API_VERSION, "127.0.0.1", "9228", 0, hints, &info));
	check_loopback_address(info->dest_addr, info->dest_addrlen);
	fi_freeinfo(info);

	rig_equal(fi_getinfo(RIG_API_VERSION, "no address", "9228", FI_NUMERICHOST, hints, &info),
		  -FI_ENODATA);
	fi_freeinfo(hints);
}
