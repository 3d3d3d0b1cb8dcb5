/* Names and settings, as a user may give them. */
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <weft/base/log.h>
#include <rdma/providers/fi_prov.h>
#include "api/core/address.h"
#include "fuzz.h"

/* The setting that is given, by the order in which they are read. */
static struct {
	char *text;
	unsigned int skip;
} given;

WRAP(fi_param_get);
int __wrap_fi_param_get(struct fi_provider *provider, const char *name, void *value)
{
	if (!given.text || given.skip--)
		return -FI_ENODATA;
	*(char **)value = given.text;
	return 0;
}

void read_settings(struct weft_settings *settings)
{
	require(!weft_settings_read(settings), "the defaults are valid");
}

/* Each is in memory of just its size. */
static char *take_text(void)
{
	char text[UINT8_MAX + 1];

	text[take_bytes(text, UINT8_MAX)] = '\0';
	return strdup(text);
}

static void parse_setting(void)
{
	struct weft_settings settings;

	given.skip = take_below(32);
	given.text = take_text();
	if (!weft_settings_read(&settings)) {
		require(settings.links && !(settings.links & ~WEFT_ALL_LINKS) && settings.timeout &&
				settings.max_qps >= 0 &&
				memchr(settings.iface, 0, sizeof(settings.iface)),
			"settings that are accepted are in range");
		tally.settings += *given.text && given.skip > UINT_MAX / 2;
	}
	free(given.text);
	given.text = NULL;
}

static void check_name(uint32_t format, const struct weft_name *name)
{
	char bytes[64], text[128];
	size_t length = weft_address_export(format, name, bytes, sizeof(bytes));
	struct weft_name again;

	tally.names++;
	require(weft_name_is_valid(name) && weft_name_id(name), "an accepted name is valid");
	require(weft_address_import(format, bytes, length, &again) == (int)length &&
			!memcmp(name, &again, sizeof(again)),
		"a name survives export and import");
	require(weft_address_text(format, name, text, sizeof(text)) == strlen(text) + 1,
		"a name's text is whole");
}

static void import(uint32_t format)
{
	char bytes[64], *exact;
	size_t length = take_bytes(bytes, sizeof(bytes));
	struct weft_name name;

	if (!length)
		return;
	exact = malloc(length);
	require(exact, "there is memory");
	if (weft_address_import(format, memcpy(exact, bytes, length), length, &name) > 0)
		check_name(format, &name);
	free(exact);
}

/* Numbers only, so that no input asks a name server. */
WRAP(getaddrinfo);
int __wrap_getaddrinfo(const char *restrict node, const char *restrict service,
		       const struct addrinfo *restrict hints, struct addrinfo **restrict results)
{
	struct addrinfo numeric = *hints;

	numeric.ai_flags |= AI_NUMERICHOST | AI_NUMERICSERV;
	return __real_getaddrinfo(node, service, &numeric, results);
}

static void resolve(uint32_t format)
{
	unsigned int choices = take_byte();
	char *node = choices & 1 ? NULL : take_text();
	char *service = choices & 2 ? take_text() : NULL;
	struct weft_name name;

	if (!weft_address_resolve(format, node, service, choices & 4 ? FI_SOURCE : 0, &name))
		check_name(format, &name);
	free(node);
	free(service);
}

void parse_names(const struct target *target)
{
	static const uint32_t formats[] = { FI_FORMAT_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IN,
					    FI_SOCKADDR_IN6 };
	unsigned int choice = take_byte();
	uint32_t format = formats[choice / 3 % ARRAY_SIZE(formats)];

	if (choice % 3 == 0)
		parse_setting();
	else if (choice % 3 == 1)
		import(format);
	else
		resolve(format);
}
