/* The FI_WEFT_ settings of docs/settings.md. */
#pragma once

#include <limits.h>
#include <net/if.h>
#include <weft/base/compiler.h>

/* clang-format off */
/*
 * The links, best first: X(KIND, name, whether it needs a verbs port). A link's operations are
 * weft_<name>_link, and its place here is its number on the wire. A test may add to the list.
 */
#define WEFT_LINKS(X) \
	X(SELF, self, false) \
	X(SHM, shm, false) \
	X(RC, rc, true) \
	X(UD, ud, true) \
	X(TCP, tcp, false) \
	WEFT_TEST_LINKS(X)

#ifndef WEFT_TEST_LINKS
#define WEFT_TEST_LINKS(X)
#endif

#define WEFT_LINK_ENUMERATOR(KIND, name, verbs) WEFT_LINK_##KIND,

enum weft_link_kind {
	WEFT_LINKS(WEFT_LINK_ENUMERATOR)
	WEFT_LINK_KINDS = 8, /* every kind is below this */
};

#define WEFT_LINK_BIT(kind) (1U << (kind))
#define WEFT_OR_LINK(KIND, name, verbs) | WEFT_LINK_BIT(WEFT_LINK_##KIND)
#define WEFT_OR_VERBS_LINK(KIND, name, verbs) | ((verbs) ? WEFT_LINK_BIT(WEFT_LINK_##KIND) : 0)
#define WEFT_ALL_LINKS (0 WEFT_LINKS(WEFT_OR_LINK))
#define WEFT_VERBS_LINKS (0 WEFT_LINKS(WEFT_OR_VERBS_LINK))
/* clang-format on */

enum weft_atomics_policy {
	WEFT_ATOMICS_AUTO,
	WEFT_ATOMICS_CPU,
	WEFT_ATOMICS_NIC,
};

enum weft_single_copy {
	WEFT_SINGLE_COPY_AUTO,
	WEFT_SINGLE_COPY_OFF,
	WEFT_SINGLE_COPY_OPEN, /* the user's other processes may ptrace this one */
};

#define WEFT_KEY_MAX 256
#define WEFT_DEVICES_MAX 1024
#define WEFT_VARIABLE_MAX 64
#define WEFT_UNSET (-1)
/* Names the partition; the bit above tells full from limited membership. */
#define WEFT_PKEY_BASE_MASK 0x7fff

struct weft_settings {
	unsigned int links; /* of WEFT_LINK_BIT() */
	enum weft_atomics_policy atomics;
	enum weft_single_copy single_copy;
	bool background_progress;
	bool manual_progress; /* for a consumer that leaves it open */
	bool mpich_quirks;
	size_t unexpected_limit;  /* bytes of payload an endpoint keeps for unmatched messages */
	size_t pin_cache;	  /* bytes that the registration cache may keep pinned */
	bool pin_proof_by_faults; /* it may go by page faults where it has no exact proof */
	uint64_t timeout;	  /* nanoseconds within which a lost peer is noticed */
	int max_qps;		  /* rc queue pairs of one worker */
	int gid_index, pkey, traffic_class; /* or WEFT_UNSET */
	int service_level;
	char iface[IF_NAMESIZE];	    /* empty when unset, like those below */
	char devices[WEFT_DEVICES_MAX + 1]; /* distinct names, with a comma between each two */
	char key[WEFT_KEY_MAX + 1];
	char stats_path[PATH_MAX];
};

/* One setting as a user is shown it. */
struct weft_setting_view {
	char variable[WEFT_VARIABLE_MAX];
	const char *takes;
	bool given, by_site, valid;
	/* As it was understood, or as given if wrong; empty if there is none. */
	char value[PATH_MAX];
};

void weft_settings_define(void);
/*
 * Reads them afresh, from the environment and else the site's file. A wrong value or line is named on
 * standard error, and gives -FI_EINVAL.
 */
int weft_settings_read(struct weft_settings *settings);
/* False past the last. It prints nothing, and never shows a secret. */
bool weft_setting_view(size_t index, struct weft_setting_view *view);
const char *weft_link_name(enum weft_link_kind kind);
