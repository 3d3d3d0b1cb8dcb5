/* The FI_WEFT_ settings of docs/settings.md. */
#pragma once

#include <limits.h>
#include <net/if.h>
#include <weft/base/compiler.h>

/* Best first. The values are on the wire. */
enum weft_link_kind {
	WEFT_LINK_SELF,
	WEFT_LINK_SHM,
	WEFT_LINK_RC,
	WEFT_LINK_UD,
	WEFT_LINK_TCP,
	WEFT_LINK_KINDS,
};

#define WEFT_LINK_BIT(kind) (1U << (kind))
#define WEFT_VERBS_LINKS (WEFT_LINK_BIT(WEFT_LINK_RC) | WEFT_LINK_BIT(WEFT_LINK_UD))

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
#define WEFT_VARIABLE_MAX 64
#define WEFT_UNSET (-1)
/* Names the partition; the bit above tells full from limited membership. */
#define WEFT_PKEY_BASE_MASK 0x7fff

struct weft_settings {
	unsigned int links; /* of WEFT_LINK_BIT() */
	enum weft_atomics_policy atomics;
	enum weft_single_copy single_copy;
	bool background_progress;
	bool manual_progress;	 /* for a consumer that leaves it open */
	size_t unexpected_limit; /* bytes of payload an endpoint keeps for unmatched messages */
	uint64_t timeout;	 /* nanoseconds within which a lost peer is noticed */
	int max_qps;		 /* rc queue pairs of one worker */
	int gid_index, pkey;	 /* or WEFT_UNSET */
	int service_level, traffic_class;
	char iface[IF_NAMESIZE]; /* empty when unset, like the two below */
	char key[WEFT_KEY_MAX + 1];
	char stats_path[PATH_MAX];
};

/* One setting as a user is shown it. */
struct weft_setting_view {
	char variable[WEFT_VARIABLE_MAX];
	const char *takes;
	bool given, valid;
	/* As it was understood, or as given if wrong; empty if there is none. */
	char value[PATH_MAX];
};

void weft_settings_define(void);
/* Reads them afresh. A wrong value is named on standard error, and gives -FI_EINVAL. */
int weft_settings_read(struct weft_settings *settings);
/* False past the last. It prints nothing, and never shows a secret. */
bool weft_setting_view(size_t index, struct weft_setting_view *view);
const char *weft_link_name(enum weft_link_kind kind);
