#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include "link/verbs/nic_impl.h"
#include "diagnosis.h"

enum {
	DIAGNOSIS_MAX = 320,
	PLACE_MAX = sizeof(struct weft_host_info) + 8,
};

const char *weft_reject_cause(unsigned int reason)
{
	switch (reason) {
	case WEFT_UNANSWERED:
		return "the peer closed its endpoint without an answer to the request";
	case WEFT_BACKLOG_FULL:
		return "the peer's backlog of requests is full";
	case WEFT_NO_ROOM:
		return "the peer has no memory for the request";
	case WEFT_ALIASES_FULL:
		return "the peer's table of aliases is full";
	default:
		return "the peer rejected the request";
	}
}

void weft_host_info_get(const struct weft_link_set *set, unsigned int rail,
			struct weft_host_info *host_info)
{
	char host[HOST_NAME_MAX + 1] = "";
	const char *name;

	if (rail >= set->config.rails->count)
		return;
	name = set->config.rails->rail[rail].resource.name;
	gethostname(host, sizeof(host) - 1);
	memcpy(host_info->host, host, strnlen(host, sizeof(host_info->host)));
	memcpy(host_info->device, name, strnlen(name, sizeof(host_info->device)));
}

static const char *place_text(const struct weft_host_info *place, char text[PLACE_MAX])
{
	char raw[PLACE_MAX];

	snprintf(raw, sizeof(raw), "%.*s on %.*s", (int)sizeof(place->device), place->device,
		 (int)sizeof(place->host), place->host);
	return weft_printable(text, PLACE_MAX, raw);
}

/* The cause comes first, since an error entry has room for only so much. */
static void diagnose(struct weft_handshake *handshake, enum weft_link_kind kind, const char *cause)
{
	const struct weft_host_info *theirs = &handshake->io.msg.host_info;
	char here[PLACE_MAX], there[PLACE_MAX];

	if (handshake->diagnosis || handshake->stream || !(WEFT_LINK_BIT(kind) & WEFT_VERBS_LINKS))
		return;
	handshake->diagnosis = weft_malloc(DIAGNOSIS_MAX);
	if (!handshake->diagnosis)
		return;
	snprintf(handshake->diagnosis, DIAGNOSIS_MAX, "%s fails from %s to %s: %s",
		 weft_link_name(kind), place_text(&handshake->proposal.host_info, here),
		 theirs->device[0] ? place_text(theirs, there) : "the peer", cause);
}

void weft_diagnose_error(struct weft_handshake *handshake, enum weft_link_kind kind, int err)
{
	switch (-err) {
	case FI_EBUSY:
	case FI_EOPNOTSUPP:
		/* A setting has ruled the link out, or a device lacks it. Nothing is wrong. */
		break;
	case FI_ENETUNREACH:
		diagnose(handshake, kind,
			 "no route, or the ports differ in partition (FI_WEFT_PKEY) or link layer");
		break;
	case FI_EHOSTUNREACH:
	case FI_ETIMEDOUT:
		diagnose(handshake, kind,
			 "no route to the GID; check the cable and FI_WEFT_GID_INDEX");
		break;
	case FI_ENETDOWN:
		diagnose(handshake, kind, "a port is down; check the cable");
		break;
	case FI_ENOMEM:
		diagnose(handshake, kind, "too little memory for another peer; check `ulimit -l`");
		break;
	default:
		diagnose(handshake, kind, fi_strerror(-err));
	}
}

void weft_diagnose_path(struct weft_handshake *handshake, enum weft_link_kind kind,
			enum weft_probe_result result)
{
	const struct weft_nic *nic =
		weft_rail_nic(handshake->set->config.rails, handshake->pair.local);

	if (result == WEFT_PROBE_NO_ANSWER && nic && weft_nic_is_iwarp(nic))
		diagnose(handshake, kind,
			 "rdma_cm does not connect; likely no route, or a firewall");
	diagnose(handshake, kind,
		 result == WEFT_PROBE_NO_ANSWER ?
			 "no packet crosses; likely no route, or a wrong GID or partition" :
			 "only small packets cross; likely an MTU mismatch on the way");
}

/* A job that runs slowly for such a reason must hear of it, but not once for each peer. */
void weft_diagnosis_report(const struct weft_handshake *handshake)
{
	static atomic_bool sent;
	const struct weft_conn *conn = handshake->channel->conn;
	const char *link = weft_link_name(conn->ops->kind);
	const char *where = weft_pair_equals(conn->pair, WEFT_HOME_PAIR) ? "" : " on other rails";

	if (!handshake->diagnosis || handshake->reconnecting)
		return;
	weft_warn(EP_CTRL, "%s; using %s%s", handshake->diagnosis, link, where);
	if (!atomic_exchange(&sent, true))
		weft_print_stderr("%s; using %s%s", handshake->diagnosis, link, where);
}
