#include <stdio.h>
#include <sys/mman.h>
#include "unit.h"

TestSuite(settings, .init = start_without_settings);

static struct weft_settings settings;

static int read_with(const char *variable, const char *value)
{
	int err;

	setenv(variable, value, 1);
	err = weft_settings_read(&settings);
	unsetenv(variable);
	return err;
}

/* What two reads print, both of which must give that result. */
static const char *printed_with(const char *variable, const char *value, int result)
{
	static char text[1024];
	int saved = dup(STDERR_FILENO), capture = memfd_create("stderr", 0), matches = 0;

	cr_assert(saved >= 0 && capture >= 0);
	dup2(capture, STDERR_FILENO);
	for (int i = 0; i < 2; i++)
		matches += read_with(variable, value) == result;
	fflush(stderr);
	dup2(saved, STDERR_FILENO);
	cr_assert_eq(matches, 2, "%s=%s", variable, value);
	memset(text, 0, sizeof(text));
	cr_assert_geq(pread(capture, text, sizeof(text) - 1, 0), 0);
	close(capture);
	close(saved);
	return text;
}

static const char *complaints_about(const char *variable, const char *value)
{
	return printed_with(variable, value, -FI_EINVAL);
}

Test(settings, have_defaults_when_unset_or_blank)
{
	cr_assert_eq(read_with("FI_WEFT_LINKS", "  "), 0);
	cr_assert_eq(settings.links, WEFT_ALL_LINKS);
	cr_assert_eq(settings.atomics, WEFT_ATOMICS_AUTO);
	cr_assert_eq(settings.unexpected_limit, (size_t)64 << 20);
	cr_assert_eq(settings.timeout, UINT64_C(10000000000));
	cr_assert_eq(settings.max_qps, 1024);
	cr_assert_eq(settings.gid_index, WEFT_UNSET);
	cr_assert_eq(settings.pkey, WEFT_UNSET);
	cr_assert_not(settings.background_progress);
	cr_assert_str_empty(settings.iface);
}

Test(settings, take_words_in_any_case_and_with_spaces)
{
	cr_assert_eq(read_with("FI_WEFT_LINKS", " TCP , Self ud,"), 0);
	cr_assert_eq(settings.links, WEFT_LINK_BIT(WEFT_LINK_TCP) | WEFT_LINK_BIT(WEFT_LINK_SELF) |
					     WEFT_LINK_BIT(WEFT_LINK_UD));
	cr_assert_eq(read_with("FI_WEFT_ATOMICS", " Nic\n"), 0);
	cr_assert_eq(settings.atomics, WEFT_ATOMICS_NIC);
	cr_assert_eq(read_with("FI_WEFT_PROGRESS", "AUTO"), 0);
	cr_assert(settings.background_progress);
}

Test(settings, take_yes_and_no_where_they_switch_something)
{
	const char *const words[] = { "no", "Yes", "0", " 1 ", "OFF", "on", "false", "True" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		cr_assert_eq(read_with("FI_WEFT_PROGRESS", words[i]), 0);
		cr_assert_eq(settings.background_progress, i % 2, "%s", words[i]);
		cr_assert_eq(read_with("FI_WEFT_SINGLE_COPY", words[i]), 0);
		cr_assert_eq(settings.single_copy,
			     i % 2 ? WEFT_SINGLE_COPY_AUTO : WEFT_SINGLE_COPY_OFF);
	}
}

Test(settings, take_all_for_the_links_and_a_unit_for_the_queue_pairs)
{
	cr_assert_eq(read_with("FI_WEFT_LINKS", "All"), 0);
	cr_assert_eq(settings.links, WEFT_ALL_LINKS);
	cr_assert_eq(read_with("FI_WEFT_MAX_QPS", "4k"), 0);
	cr_assert_eq(settings.max_qps, 4096);
}

Test(settings, keep_the_case_of_names)
{
	cr_assert_eq(read_with("FI_WEFT_IFACE", " enP1s0 "), 0);
	cr_assert_str_eq(settings.iface, "enP1s0");
	cr_assert_eq(read_with("FI_WEFT_STATS", "My Stats.json"), 0);
	cr_assert_str_eq(settings.stats_path, "My Stats.json");
	cr_assert_eq(read_with("FI_WEFT_KEY", "Open Sesame"), 0);
	cr_assert_str_eq(settings.key, "Open Sesame");
}

Test(settings, take_decimal_and_hexadecimal_numbers)
{
	cr_assert_eq(read_with("FI_WEFT_PKEY", "0X8aB1"), 0);
	cr_assert_eq(settings.pkey, 0x8ab1);
	cr_assert_eq(read_with("FI_WEFT_GID_INDEX", "010"), 0);
	cr_assert_eq(settings.gid_index, 10);
	cr_assert_eq(read_with("FI_WEFT_SERVICE_LEVEL", "15"), 0);
	cr_assert_eq(settings.service_level, 15);
	cr_assert_eq(read_with("FI_WEFT_TRAFFIC_CLASS", "106"), 0);
	cr_assert_eq(settings.traffic_class, 106);
}

Test(settings, take_sizes_with_units)
{
	const char *const spellings[] = {
		"1048576",  "1024k", "1024 KiB",	 "1M",		 "1mb",
		"0x100000", "1Mi",   "0.0009765625 GiB", "1048576 bytes"
	};

	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		cr_assert_eq(read_with("FI_WEFT_UNEXPECTED_LIMIT", spellings[i]), 0);
		cr_assert_eq(settings.unexpected_limit, 1 << 20, "%s", spellings[i]);
	}
}

Test(settings, take_times_with_units)
{
	const char *const spellings[] = { "90",	     "90 S",   "90.0sec", "90000ms",
					  "1.5 min", "0.025h", "90 Secs", "1.5 minutes" };

	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		cr_assert_eq(read_with("FI_WEFT_TIMEOUT", spellings[i]), 0);
		cr_assert_eq(settings.timeout, UINT64_C(90000000000), "%s", spellings[i]);
	}
}

Test(settings, refuse_what_they_cannot_mean)
{
	const char *const cases[][2] = {
		{ "FI_WEFT_LINKS", "tcp,udp" },
		{ "FI_WEFT_LINKS", "," },
		{ "FI_WEFT_LINKS", "t" },
		{ "FI_WEFT_IFACE", "sixteen-bytes-xx" },
		{ "FI_WEFT_PROGRESS", "2" },
		{ "FI_WEFT_ATOMICS", "yes" },
		{ "FI_WEFT_GID_INDEX", "256" },
		{ "FI_WEFT_GID_INDEX", "-1" },
		{ "FI_WEFT_GID_INDEX", "3x" },
		{ "FI_WEFT_PKEY", "0x8000" },
		{ "FI_WEFT_PKEY", "0x10001" },
		{ "FI_WEFT_SERVICE_LEVEL", "16" },
		{ "FI_WEFT_TRAFFIC_CLASS", "0x" },
		{ "FI_WEFT_TIMEOUT", "1999ms" },
		{ "FI_WEFT_TIMEOUT", "25h" },
		{ "FI_WEFT_TIMEOUT", "5 days" },
		{ "FI_WEFT_MAX_QPS", "-1" },
		{ "FI_WEFT_MAX_QPS", "17M" },
		{ "FI_WEFT_PIN_PROOF", "fault" },
		{ "FI_WEFT_UNEXPECTED_LIMIT", "64Q" },
		{ "FI_WEFT_UNEXPECTED_LIMIT", "1.5" },
		{ "FI_WEFT_UNEXPECTED_LIMIT", "16777216T" },
		{ "FI_WEFT_UNEXPECTED_LIMIT", "99999999999999999999" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		complaints_about(cases[i][0], cases[i][1]);
}

Test(settings, name_a_wrong_value_once_on_one_line)
{
	cr_assert_str_eq(
		complaints_about("FI_WEFT_ATOMICS", "g\npu"),
		"weft: FI_WEFT_ATOMICS='g\\x0apu' is not valid: it takes auto, cpu or nic\n");
}

Test(settings, never_print_the_key)
{
	char key[WEFT_KEY_MAX + 2] = { 0 };

	memset(key, 'k', WEFT_KEY_MAX);
	cr_assert_eq(read_with("FI_WEFT_KEY", key), 0);
	key[WEFT_KEY_MAX] = 'k';
	cr_assert_str_eq(complaints_about("FI_WEFT_KEY", key),
			 "weft: FI_WEFT_KEY is not valid: it takes text of at most 256 bytes\n");
}

Test(settings, warn_once_of_each_unknown_name_and_suggest_the_nearest)
{
	static const char *const cases[][2] = {
		{ "FI_WEFT_LINK", "did you mean FI_WEFT_LINKS?" },
		{ "fi_weft_links", "did you mean FI_WEFT_LINKS?" },
		{ "FI_WEFT_TIMEUOT", "did you mean FI_WEFT_TIMEOUT?" },
		{ "FI_WEFT_INTERFACE", "did you mean FI_WEFT_IFACE?" },
		{ "FI_WEFT_GID", "did you mean FI_WEFT_GID_INDEX?" },
		{ "FI_WEFT_STATS_FILE", "did you mean FI_WEFT_STATS?" },
		{ "FI_WEFT_AUTH_KEY", "did you mean FI_WEFT_KEY?" },
		{ "FI_WEFT_COLOUR", "see fi_weft(7)" },
		{ "FI_WEFT_", "see fi_weft(7)" },
	};
	char expected[1024];
	size_t used = 0;

	cr_assert_str_empty(printed_with("FI_WEFTED", "1", 0));
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		setenv(cases[i][0], "secret", 1);
		used += (size_t)snprintf(expected + used, sizeof(expected) - used,
					 "weft: %s is not a setting, and is ignored; %s\n",
					 cases[i][0], cases[i][1]);
	}
	cr_assert_str_eq(printed_with("FI_WEFT_LINKS", "tcp", 0), expected);
}

Test(settings, print_an_unknown_name_as_text_on_one_line)
{
	char name[300] = "FI_WEFT_\033[2J\n";
	const char *text;

	memset(name + strlen(name), 'X', 200);
	text = printed_with(name, "1", 0);
	cr_assert(strstr(text, "FI_WEFT_\\x1b[2J\\x0aXXX") && strlen(text) < 200);
	cr_assert_str_eq(strchr(text, '\n'), "\n");
}
