#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <common/site_file.h>
#include <weft/base/clock.h>
#include <weft/base/file.h>
#include <weft/base/log.h>
#include <weft/base/settings.h>
#include "parse.h"

#define PREFIX "FI_WEFT_"
#define IN_SITE_FILE " in " WEFT_SITE_FILE
#define HIDDEN "(hidden)"
#define LINK_SEPARATORS "," WEFT_SPACES
#define DEVICE_SEPARATORS ",;" WEFT_SPACES
#define UNEXPECTED_LIMIT_DEFAULT ((size_t)64 << 20)
#define PIN_CACHE_DEFAULT ((size_t)4 << 30)
#define TIMEOUT_DEFAULT (10 * WEFT_SECOND)
/* The kernel counts keep-alive times in whole seconds, and at most nine hours of them. */
#define TIMEOUT_MIN (2 * WEFT_SECOND)
#define TIMEOUT_MAX (24 * 3600 * WEFT_SECOND)
#define MAX_QPS_DEFAULT 1024
#define MAX_QPS_MAX (1 << 24)

struct setting {
	/* What it takes and its default are word for word those of docs/settings.md. */
	const char *name, *purpose, *takes, *fallback;
	/* The text is not empty, and has no spaces around it. */
	bool (*parse)(const char *text, struct weft_settings *settings);
	/* Leaves the text empty if there is no value. It has room for PATH_MAX bytes. */
	void (*show)(const struct weft_settings *settings, char *text);
	bool secret;
};

#define LINK_NAME(KIND, name, verbs) #name,
static const char *const link_names[] = { WEFT_LINKS(LINK_NAME) };

static const char *const atomics_words[] = {
	[WEFT_ATOMICS_AUTO] = "auto",
	[WEFT_ATOMICS_CPU] = "cpu",
	[WEFT_ATOMICS_NIC] = "nic",
};

static const char *const copy_words[] = {
	[WEFT_SINGLE_COPY_AUTO] = "auto",
	[WEFT_SINGLE_COPY_OFF] = "off",
	[WEFT_SINGLE_COPY_OPEN] = "open",
};

static const struct weft_settings defaults = {
	.links = WEFT_ALL_LINKS,
	.unexpected_limit = UNEXPECTED_LIMIT_DEFAULT,
	.pin_cache = PIN_CACHE_DEFAULT,
	.timeout = TIMEOUT_DEFAULT,
	.max_qps = MAX_QPS_DEFAULT,
	.gid_index = WEFT_UNSET,
	.pkey = WEFT_UNSET,
	.traffic_class = WEFT_UNSET,
};

const char *weft_link_name(enum weft_link_kind kind)
{
	return kind < ARRAY_SIZE(link_names) ? link_names[kind] : "unknown";
}

static bool parse_number(const char *text, uint64_t most, int *result)
{
	uint64_t number;

	if (!weft_parse_number(text, &number) || number > most)
		return false;
	*result = (int)number;
	return true;
}

static bool copy_text(const char *text, char *buffer, size_t size)
{
	size_t length = strlen(text);

	if (length >= size)
		return false;
	memcpy(buffer, text, length + 1);
	return true;
}

static bool parse_links(const char *text, struct weft_settings *settings)
{
	if (!strcasecmp(text, "all")) {
		settings->links = defaults.links;
		return true;
	}
	settings->links = 0;
	while (*(text += strspn(text, LINK_SEPARATORS))) {
		size_t length = strcspn(text, LINK_SEPARATORS);
		int kind = weft_parse_word(text, length, link_names, ARRAY_SIZE(link_names));

		if (kind < 0)
			return false;
		settings->links |= WEFT_LINK_BIT(kind);
		text += length;
	}
	return settings->links != 0;
}

static bool parse_iface(const char *text, struct weft_settings *settings)
{
	return copy_text(text, settings->iface, sizeof(settings->iface));
}

static bool is_listed(const char *list, const char *name, size_t length)
{
	for (; *list; list += strcspn(list, ","), list += *list == ',') {
		if (strcspn(list, ",") == length && !strncasecmp(list, name, length))
			return true;
	}
	return false;
}

/* Whether each name is a port's is for discovery to say, which can list those that there are. */
static bool parse_devices(const char *text, struct weft_settings *settings)
{
	char *list = settings->devices;
	size_t used = 0;

	if (strlen(text) > WEFT_DEVICES_MAX)
		return false;
	while (*(text += strspn(text, DEVICE_SEPARATORS))) {
		size_t length = strcspn(text, DEVICE_SEPARATORS);

		if (!is_listed(list, text, length))
			used += (size_t)snprintf(list + used, sizeof(settings->devices) - used,
						 "%s%.*s", used ? "," : "", (int)length, text);
		text += length;
	}
	return true;
}

static bool parse_atomics(const char *text, struct weft_settings *settings)
{
	int policy = weft_parse_word(text, strlen(text), atomics_words, ARRAY_SIZE(atomics_words));

	if (policy < 0)
		return false;
	settings->atomics = (enum weft_atomics_policy)policy;
	return true;
}

static bool parse_single_copy(const char *text, struct weft_settings *settings)
{
	int choice = weft_parse_word(text, strlen(text), copy_words, ARRAY_SIZE(copy_words));
	bool on;

	if (weft_parse_bool(text, &on))
		choice = on ? WEFT_SINGLE_COPY_AUTO : WEFT_SINGLE_COPY_OFF;
	if (choice < 0)
		return false;
	settings->single_copy = (enum weft_single_copy)choice;
	return true;
}

static bool parse_progress(const char *text, struct weft_settings *settings)
{
	if (weft_parse_bool(text, &settings->background_progress))
		return true;
	settings->background_progress = !strcasecmp(text, "auto");
	settings->manual_progress = !strcasecmp(text, "manual");
	return settings->background_progress || settings->manual_progress ||
	       !strcasecmp(text, "default");
}

static bool parse_key(const char *text, struct weft_settings *settings)
{
	return copy_text(text, settings->key, sizeof(settings->key));
}

static bool parse_stats(const char *text, struct weft_settings *settings)
{
	return copy_text(text, settings->stats_path, sizeof(settings->stats_path));
}

static bool parse_gid_index(const char *text, struct weft_settings *settings)
{
	return parse_number(text, UINT8_MAX, &settings->gid_index);
}

static bool parse_pkey(const char *text, struct weft_settings *settings)
{
	return parse_number(text, UINT16_MAX, &settings->pkey) &&
	       (settings->pkey & WEFT_PKEY_BASE_MASK);
}

static bool parse_service_level(const char *text, struct weft_settings *settings)
{
	return parse_number(text, 15, &settings->service_level);
}

static bool parse_traffic_class(const char *text, struct weft_settings *settings)
{
	return parse_number(text, UINT8_MAX, &settings->traffic_class);
}

static bool parse_unexpected_limit(const char *text, struct weft_settings *settings)
{
	return weft_parse_size(text, &settings->unexpected_limit);
}

static bool parse_pin_cache(const char *text, struct weft_settings *settings)
{
	return weft_parse_size(text, &settings->pin_cache);
}

static bool parse_pin_proof(const char *text, struct weft_settings *settings)
{
	settings->pin_proof_by_faults = !strcasecmp(text, "faults");
	return settings->pin_proof_by_faults || !strcasecmp(text, "exact");
}

static bool parse_quirks(const char *text, struct weft_settings *settings)
{
	settings->mpich_quirks = !strcasecmp(text, "mpich");
	return settings->mpich_quirks || !strcasecmp(text, "none");
}

static bool parse_timeout(const char *text, struct weft_settings *settings)
{
	double seconds, time;

	if (!weft_parse_time(text, &seconds))
		return false;
	time = seconds * WEFT_SECOND + 0.5;
	if (time < TIMEOUT_MIN || time > TIMEOUT_MAX + 1)
		return false;
	settings->timeout = (uint64_t)time;
	return true;
}

static bool parse_max_qps(const char *text, struct weft_settings *settings)
{
	uint64_t count;

	if (!weft_parse_size(text, &count) || count > MAX_QPS_MAX)
		return false;
	settings->max_qps = (int)count;
	return true;
}

static void show_links(const struct weft_settings *settings, char *text)
{
	int used = 0;

	for (size_t kind = 0; kind < ARRAY_SIZE(link_names); kind++) {
		if (settings->links & WEFT_LINK_BIT(kind))
			used += snprintf(text + used, (size_t)(PATH_MAX - used), "%s%s",
					 used ? "," : "", link_names[kind]);
	}
}

#define SHOW(name, has_value, format, value)                                      \
	static void show_##name(const struct weft_settings *settings, char *text) \
	{                                                                         \
		if (has_value)                                                    \
			snprintf(text, PATH_MAX, format, value);                  \
	}

SHOW(devices, true, "%s", settings->devices)
SHOW(iface, true, "%s", settings->iface)
SHOW(atomics, true, "%s", atomics_words[settings->atomics])
SHOW(progress, true, "%s",
     settings->background_progress ? "auto" :
     settings->manual_progress	   ? "manual" :
				     "default")
SHOW(single_copy, true, "%s", copy_words[settings->single_copy])
SHOW(key, settings->key[0], "%s", HIDDEN)
SHOW(stats, true, "%s", settings->stats_path)
SHOW(gid_index, settings->gid_index != WEFT_UNSET, "%d", settings->gid_index)
SHOW(pkey, settings->pkey != WEFT_UNSET, "0x%04x", settings->pkey)
SHOW(service_level, true, "%d", settings->service_level)
SHOW(traffic_class, settings->traffic_class != WEFT_UNSET, "%d", settings->traffic_class)
SHOW(unexpected_limit, true, "%zu", settings->unexpected_limit)
SHOW(pin_cache, true, "%zu", settings->pin_cache)
SHOW(pin_proof, true, "%s", settings->pin_proof_by_faults ? "faults" : "exact")
SHOW(quirks, true, "%s", settings->mpich_quirks ? "mpich" : "none")
SHOW(timeout, true, "%jums", (uintmax_t)(settings->timeout / WEFT_MILLISECOND))
SHOW(max_qps, true, "%d", settings->max_qps)

static const struct setting table[] = {
	{ "links", "The links that may be used", "a list out of self, shm, rc, ud and tcp", "all",
	  parse_links, show_links, false },
	{ "devices", "The verbs ports to use, best first",
	  "a list of device or device:port, of at most 1024 bytes", "all ports", parse_devices,
	  show_devices, false },
	{ "iface", "Where endpoints listen", "the name of a network interface, of at most 15 bytes",
	  "the verbs port's interface, else the default route's, else the likeliest", parse_iface,
	  show_iface, false },
	{ "atomics", "Whether the target's CPU or its NIC arbitrates atomics", "auto, cpu or nic",
	  "auto", parse_atomics, show_atomics, false },
	{ "progress",
	  "auto moves data in the background even under FI_PROGRESS_MANUAL; manual does so only under FI_PROGRESS_AUTO",
	  "auto (or yes), manual or default (or no)", "default", parse_progress, show_progress,
	  false },
	{ "single_copy",
	  "Whether neighbours copy large transfers once; open lets the user's other processes ptrace this one",
	  "auto (or yes), off (or no) or open", "auto", parse_single_copy, show_single_copy,
	  false },
	{ "key", "The job's secret, where the consumer gives no auth_key",
	  "text of at most 256 bytes", "none", parse_key, show_key, true },
	{ "stats", "Where each domain appends its counters, as one line of JSON",
	  "a path shorter than PATH_MAX", "none", parse_stats, show_stats, false },
	{ "gid_index", "The GID to use", "a number from 0 to 255", "the port's best",
	  parse_gid_index, show_gid_index, false },
	{ "pkey", "The partition to use",
	  "a partition key from 0x0001 to 0xffff, other than 0x8000",
	  "the first with full membership", parse_pkey, show_pkey, false },
	{ "service_level", "The service level of verbs traffic", "a number from 0 to 15", "0",
	  parse_service_level, show_service_level, false },
	{ "traffic_class", "The traffic class of verbs traffic", "a number from 0 to 255",
	  "the port's own", parse_traffic_class, show_traffic_class, false },
	{ "unexpected_limit", "The memory that an endpoint spends on unmatched messages",
	  "a size such as 65536, 64K or 1.5GiB", "64MiB", parse_unexpected_limit,
	  show_unexpected_limit, false },
	{ "pin_cache", "The memory that the registration cache may keep pinned",
	  "a size such as 0, 64M or 1.5GiB", "4GiB", parse_pin_cache, show_pin_cache, false },
	{ "pin_proof",
	  "faults also caches the buffers of sends and writes without CAP_SYS_ADMIN, by a proof that is not exact",
	  "exact or faults", "exact", parse_pin_proof, show_pin_proof, false },
	{ "quirks", "Allows for the faults of a library; weft run sets it", "none or mpich", "none",
	  parse_quirks, show_quirks, false },
	{ "timeout", "How soon a peer that is cut off is given up",
	  "a time from 2s to 24h, such as 30, 2.5s or 5min", "10s", parse_timeout, show_timeout,
	  false },
	{ "max_qps", "The rc queue pairs that an endpoint or context may have",
	  "a number from 0 to 16777216", "1024", parse_max_qps, show_max_qps, false },
};

void weft_settings_define(void)
{
	/* All are strings, because libfabric reads a malformed number as 0. */
	for (size_t i = 0; i < ARRAY_SIZE(table); i++)
		fi_param_define(&weft_provider, table[i].name, FI_PARAM_STRING,
				"%s. Takes: %s. Default: %s.", table[i].purpose, table[i].takes,
				table[i].fallback);
}

/* Once for each setting: one fi_getinfo of the consumer's may read them many times. */
static void complain(const struct setting *setting, const char *variable, const char *value,
		     const char *place)
{
	static atomic_bool told[ARRAY_SIZE(table)];
	char text[80];

	if (!weft_log_once(&told[setting - table]))
		return;
	if (setting->secret)
		weft_print_stderr("%s%s is not valid: it takes %s", variable, place,
				  setting->takes);
	else
		weft_print_stderr("%s='%s'%s is not valid: it takes %s", variable,
				  weft_printable(text, sizeof(text), value), place, setting->takes);
}

static bool parse_trimmed(const struct setting *setting, const char *value,
			  struct weft_settings *settings)
{
	char text[PATH_MAX];
	size_t length;

	if (!copy_text(value + strspn(value, WEFT_SPACES), text, sizeof(text)))
		return false;
	for (length = strlen(text); length && strchr(WEFT_SPACES, text[length - 1]);)
		text[--length] = '\0';
	return !length || setting->parse(text, settings);
}

static const char *variable_of(const struct setting *setting, char variable[WEFT_VARIABLE_MAX])
{
	snprintf(variable, WEFT_VARIABLE_MAX, PREFIX "%s", setting->name);
	for (char *letter = variable; *letter; letter++)
		*letter = (char)toupper((unsigned char)*letter);
	return variable;
}

/* NULL if it is not in the environment. */
static const char *look_up(const struct setting *setting, char variable[WEFT_VARIABLE_MAX])
{
	char *value = NULL;

	variable_of(setting, variable);
	/* fi_param_get writes what it reads to the log. */
	if (setting->secret)
		value = getenv(variable);
	else
		fi_param_get_str(&weft_provider, setting->name, &value);
	return value;
}

static bool read_one(const struct setting *setting, const struct weft_site_file *site,
		     struct weft_settings *settings)
{
	char variable[WEFT_VARIABLE_MAX];
	const char *own = look_up(setting, variable);
	const char *value = own ?: weft_site_file_get(site, variable);

	if (!value || parse_trimmed(setting, value, settings))
		return true;
	complain(setting, variable, value, own ? "" : IN_SITE_FILE);
	return false;
}

/* The setting that was likely meant by what follows the prefix, or NULL. */
static const struct setting *nearest(const char *name, size_t length)
{
	const struct setting *best = NULL;
	size_t least = SIZE_MAX;

	for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
		size_t letters = strlen(table[i].name);
		size_t distance = weft_edit_distance(name, length, table[i].name);
		/* As when one is a part of the other: GID, or STATS_FILE. */
		bool only_longer =
			distance == weft_max(length, letters) - weft_min(length, letters);

		if (distance < least && (distance <= letters / 2 || (only_longer && length >= 3))) {
			least = distance;
			best = &table[i];
		}
	}
	return best;
}

/* Takes an entry of the environment. Never its value: that may be a key under a wrong name. */
static bool is_unknown(const char *entry)
{
	size_t length = strcspn(entry, "=");
	char variable[WEFT_VARIABLE_MAX];

	if (strncasecmp(entry, PREFIX, strlen(PREFIX)) != 0)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
		if (strlen(variable_of(&table[i], variable)) == length &&
		    !strncmp(entry, variable, length))
			return false;
	}
	return true;
}

static void warn_of(const char *entry, const char *place)
{
	char name[WEFT_VARIABLE_MAX], text[2 * WEFT_VARIABLE_MAX], variable[WEFT_VARIABLE_MAX];
	int length = (int)weft_min(strcspn(entry, "="), sizeof(name) - 1);
	const struct setting *meant = nearest(entry + strlen(PREFIX), length - strlen(PREFIX));

	snprintf(name, sizeof(name), "%.*s", length, entry);
	weft_printable(text, sizeof(text), name);
	if (meant)
		weft_print_stderr("%s%s is not a setting, and is ignored; did you mean %s?", text,
				  place, variable_of(meant, variable));
	else
		weft_print_stderr("%s%s is not a setting, and is ignored; see fi_weft(7)", text,
				  place);
}

/* Once in a process, like the complaints. */
static void warn_of_unknown_names(const struct weft_site_file *site)
{
	static atomic_bool told;
	bool telling = false;

	for (char **entry = environ; entry && *entry; entry++) {
		if (is_unknown(*entry) && (telling = telling || weft_log_once(&told)))
			warn_of(*entry, "");
	}
	weft_site_file_for_each(entry, site) {
		if (is_unknown(entry) && (telling = telling || weft_log_once(&told)))
			warn_of(entry, IN_SITE_FILE);
	}
}

int weft_settings_read(struct weft_settings *settings)
{
	static atomic_bool told;
	struct weft_site_file site;
	int err = weft_site_file_read(&site, WEFT_SITE_FILE) ? 0 : -FI_EINVAL;

	if (err && weft_log_once(&told))
		weft_print_stderr("%s %s", WEFT_SITE_FILE, site.problem);
	warn_of_unknown_names(&site);
	*settings = defaults;
	for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
		if (!read_one(&table[i], &site, settings))
			err = -FI_EINVAL;
	}
	free(site.entries);
	return err;
}

bool weft_setting_view(size_t index, struct weft_setting_view *view)
{
	struct weft_settings settings = defaults;
	const struct setting *setting;
	struct weft_site_file site;
	const char *value, *own;

	if (index >= ARRAY_SIZE(table))
		return false;
	setting = &table[index];
	*view = (struct weft_setting_view){ .takes = setting->takes };
	weft_site_file_read(&site, WEFT_SITE_FILE);
	own = look_up(setting, view->variable);
	value = own ?: weft_site_file_get(&site, view->variable);
	view->given = value && value[strspn(value, WEFT_SPACES)];
	view->by_site = view->given && !own;
	view->valid = !view->given || parse_trimmed(setting, value, &settings);
	if (view->valid)
		setting->show(&settings, view->value);
	else
		snprintf(view->value, sizeof(view->value), "%s", setting->secret ? HIDDEN : value);
	free(site.entries);
	return true;
}
