/* What the unit tests share. Criterion runs each test in a process of its own. */
#pragma once

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <criterion/criterion.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <weft/base/name.h>
#include <weft/base/settings.h>

/* Against hangs only, in seconds. */
#define UNIT_TIMEOUT 120

/* Xorshift: the same sequence everywhere for a given seed, which is not 0. */
static inline uint64_t next_random(uint64_t *state)
{
	*state ^= *state << 13;
	*state ^= *state >> 7;
	*state ^= *state << 17;
	return *state;
}

static inline struct weft_name make_name(const char *ip, uint16_t port)
{
	struct weft_name name = { .magic = WEFT_NAME_MAGIC,
				  .family = strchr(ip, ':') ? AF_INET6 : AF_INET,
				  .port = htons(port) };

	cr_assert_eq(inet_pton(name.family, ip, name.ip), 1);
	return name;
}

static inline struct weft_name make_opaque_name(const char *ip, uint16_t port)
{
	struct weft_name name = make_name(ip, port);

	name.incarnation = 0x1234;
	name.token = 0x5ec2e7;
	return name;
}

static inline void assert_name_is(const struct weft_name *name, const char *expected)
{
	char text[WEFT_NAME_TEXT_MAX];

	weft_name_text(name, text);
	cr_assert_str_eq(text, expected, "%s is not %s", text, expected);
}

/* Declares the settings, and leaves none of them set. */
static inline void start_without_settings(void)
{
	for (char **entry = environ; *entry;) {
		char *variable;

		if (strncmp(*entry, "FI_WEFT_", strlen("FI_WEFT_")) != 0) {
			entry++;
			continue;
		}
		variable = strndup(*entry, strcspn(*entry, "="));
		cr_assert_eq(unsetenv(variable), 0);
		free(variable);
		entry = environ;
	}
	weft_settings_define();
}
