/* The command line. */
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <common/site_file.h>
#include "oob.h"
#include "output.h"
#include "quantity.h"
#include "endpoint.h"

#define DAY (24 * 3600.0)

enum {
	INFO = 1 << 0,
	CHECK = 1 << 1,
	BENCH = 1 << 2,
	STATS = 1 << 3,
	RUN = 1 << 4,
	TOP = 1 << 5,
	ALL = INFO | CHECK | BENCH | STATS | RUN | TOP,
	CALLER_ONLY = 1 << 16,
};

/* Those that have no letter. */
enum {
	OPTION_STRICT = 256,
	OPTION_TIMEOUT,
	OPTION_WAIT,
	OPTION_LINK,
	OPTION_TIME,
	OPTION_DRY_RUN,
	OPTION_LIBRARY,
	OPTION_INTERVAL,
};

static const struct command {
	const char *name, *operands, *purpose;
	unsigned int bit;
	int least, most; /* operands */
	enum status (*run)(const struct options *options);
} commands[] = {
	{ "run", " -- COMMAND...", "Run mpirun, mpiexec, oshrun, srun or a program on weft", RUN, 1,
	  INT_MAX, run_main },
	{ "info", "", "Show which ports, GIDs, classes and links weft chose, and why", INFO, 0, 0,
	  info_main },
	{ "check", " [HOST[:PORT]]", "Try this host, or the path to another, and say what to mend",
	  CHECK, 0, 1, check_main },
	{ "bench", " [HOST[:PORT]]", "Measure latency, rate and bandwidth, on one host or two",
	  BENCH, 0, 1, bench_main },
	{ "stats", " FILE...", "Sum a job's FI_WEFT_STATS, and point at slow paths", STATS, 1,
	  INT_MAX, stats_main },
	{ "top", " [PID...]", "Show what this user's running processes do, and what they wait for",
	  TOP, 0, INT_MAX, top_main },
};

static const struct flag {
	const char *name, *value;
	int key;
	unsigned int commands;
	const char *purpose;
} flags[] = {
	{ "dry-run", NULL, OPTION_DRY_RUN, RUN,
	  "print a command that does the same, and run nothing" },
	{ "library", "NAME", OPTION_LIBRARY, RUN,
	  "openmpi4, openmpi5, mpich, sos or libfabric (found out)" },
	{ "quiet", NULL, 'q', RUN, "say nothing of conflicts, or of a job that did not use weft" },
	{ "listen", NULL, 'l', CHECK | BENCH,
	  "wait for the other host, on all addresses and port " OOB_PORT " unless given" },
	{ "domain", "NAME", 'd', CHECK | BENCH, "use this domain" },
	{ "provider", "NAME", 'p', BENCH | CALLER_ONLY, "any provider of libfabric (weft)" },
	{ "link", "LIST", OPTION_LINK, BENCH | CALLER_ONLY,
	  "the links that weft may use: shm, rc, ud, tcp" },
	{ "test", "LIST", 't', BENCH | CALLER_ONLY,
	  "msg, tagged, write, read, fetch-add, compare-swap, add (all)" },
	{ "size", "LIST", 's', BENCH | CALLER_ONLY, "bytes in an operation (8,4K,64K,1M)" },
	{ "window", "COUNT", 'w', BENCH | CALLER_ONLY,
	  "operations in flight, for rate and bandwidth (64)" },
	{ "time", "TIME", OPTION_TIME, BENCH | CALLER_ONLY,
	  "how long to measure each figure (0.2s)" },
	{ "strict", NULL, OPTION_STRICT, CHECK, "exit with 1 after a warning too" },
	{ "wait", "TIME", OPTION_WAIT, CHECK | BENCH,
	  "how long to wait for the other host (5s; 10min with --listen)" },
	{ "timeout", "TIME", OPTION_TIMEOUT, INFO | CHECK | BENCH,
	  "give up when nothing moves for so long (20s)" },
	{ "interval", "TIME", OPTION_INTERVAL, TOP,
	  "over how long to take rates, and how often to refresh (1s)" },
	{ "json", NULL, 'j', ALL, "print one JSON object" },
	{ "help", NULL, 'h', ALL, "print this help" },
	{ "version", NULL, 'V', ALL, "print the version" },
};

static void print_help(const struct command *command)
{
	if (command) {
		printf("Usage: weft %s [OPTION...]%s\n%s.\n", command->name, command->operands,
		       command->purpose);
	} else {
		printf("Usage: weft COMMAND [OPTION...]\nRun jobs on weft, the libfabric provider, and examine and measure it.\n\nCommands:\n");
		for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
			printf("  %-7s%s\n", commands[i].name, commands[i].purpose);
	}
	printf("\nOptions:\n");
	for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
		if (command ? !(flag->commands & command->bit) : flag->commands != ALL)
			continue;
		printf(flag->key < OPTION_STRICT ? "  -%c, " : "      ", flag->key);
		printf("--%s %-*s %s\n", flag->name, 12 - (int)strlen(flag->name),
		       flag->value ?: "", flag->purpose);
	}
	if (command && command->bit & (CHECK | BENCH))
		printf("\nFor two hosts, run `weft %s --listen` on one and `weft %s HOST` on the other.\n",
		       command->name, command->name);
	if (command && command->bit == RUN)
		printf("\nThe site's defaults are in " WEFT_SITE_FILE ".\n");
	printf("\nExit status: %s, 2 wrong usage, 3 could not run.\n%s\n",
	       command && command->bit == RUN ? "the command's" : "0 fine, 1 a problem was found",
	       command ? "See weft(1)." : "See `weft COMMAND --help` and weft(1).");
}

static void print_version(void)
{
	json_t *report =
		json_pack("{ss so}", "version", PACKAGE_VERSION, "libfabric", libfabric_version());

	show("weft " PACKAGE_VERSION " (libfabric %s)", get_text(report, "libfabric"));
	show_json(report);
	json_decref(report);
}

static const char *some_name(const struct flag *flag, const char *value)
{
	if (!*value)
		give_up(STATUS_USAGE, "--%s takes a name, not an empty text", flag->name);
	return value;
}

static void take_flag(struct options *options, const struct flag *flag, const char *value)
{
	switch (flag->key) {
	case 'l':
		options->listen = true;
		break;
	case 'd':
		options->domain = some_name(flag, value);
		break;
	case 'p':
		options->provider = some_name(flag, value);
		break;
	case OPTION_LINK:
		check_link_names(value);
		options->links = value;
		break;
	case 't':
		parse_tests(value, options);
		break;
	case 's':
		parse_sizes(value, options);
		break;
	case 'w':
		options->window = parse_count(flag->name, value, WINDOW_MAX);
		break;
	case OPTION_TIME:
		options->time = parse_seconds(flag->name, value, 0.001, 60);
		break;
	case OPTION_DRY_RUN:
		options->dry_run = true;
		break;
	case OPTION_LIBRARY:
		options->library = value;
		break;
	case 'q':
		options->quiet = true;
		break;
	case OPTION_STRICT:
		options->strict = true;
		break;
	case OPTION_WAIT:
		options->wait = parse_seconds(flag->name, value, 0.1, DAY);
		break;
	case OPTION_TIMEOUT:
		options->timeout = parse_seconds(flag->name, value, 1, DAY);
		break;
	case OPTION_INTERVAL:
		options->interval = parse_seconds(flag->name, value, 0.5, 3600);
		break;
	default:
		break;
	}
}

static const struct flag *flag_of(int key)
{
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		if (flags[i].key == key)
			return &flags[i];
	}
	return NULL;
}

/* The next option as getopt gives it, where 1 is an operand. */
static int next_option(int argc, char **argv)
{
	static struct option names[ARRAY_SIZE(flags) + 1];

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		names[i] = (struct option){ flags[i].name, flags[i].value != NULL, NULL,
					    flags[i].key };
	return getopt_long(argc, argv, "-:ld:p:t:s:w:qjhV", names, NULL);
}

/* The words from the command of `weft run` on are that command's, with or without "--". */
static int count_own_arguments(int argc, char **argv)
{
	bool runs = false;
	int key;

	optind = 0;
	while ((key = next_option(argc, argv)) != -1) {
		if (key == 1 && (runs || strcmp(optarg, "run") != 0))
			break;
		runs |= key == 1;
	}
	return key == 1 && runs ? optind - 1 : argc;
}

/* Even a complaint about an earlier option is given as JSON. */
static bool is_given(int wanted, int argc, char **argv)
{
	bool given = false;

	argc = count_own_arguments(argc, argv);
	optind = 0;
	for (int key; (key = next_option(argc, argv)) != -1;)
		given |= key == wanted;
	optind = 0;
	return given;
}

/* Returns a bit for each flag that is given. The operands begin with the command. */
static unsigned int read_arguments(struct options *options, int argc, char **argv)
{
	int own = count_own_arguments(argc, argv);
	unsigned int given = 0;

	optind = 0;
	for (int key; (key = next_option(own, argv)) != -1;) {
		const struct flag *flag = flag_of(key), *misused = flag_of(optopt);

		if (key == 1) {
			options->operands[options->operand_count++] = optarg;
		} else if (flag) {
			take_flag(options, flag, optarg ?: "");
			given |= 1U << (flag - flags);
		} else if (misused) {
			give_up(STATUS_USAGE, "--%s %s", misused->name,
				key == ':' ? "needs a value" : "takes no value");
		} else if (optopt) {
			give_up(STATUS_USAGE, "there is no option '-%c'; try `weft --help`",
				optopt);
		} else {
			give_up(STATUS_USAGE, "there is no option '%s'; try `weft --help`",
				argv[optind - 1]);
		}
	}
	while (optind < argc)
		options->operands[options->operand_count++] = argv[optind++];
	return given;
}

static const struct command *command_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(name, commands[i].name))
			return &commands[i];
	}
	give_up(STATUS_USAGE,
		"there is no command '%s'; there are run, info, check, bench, stats and top", name);
}

static void check_usage(const struct command *command, const struct options *options,
			unsigned int given)
{
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		if (!(given & 1U << i))
			continue;
		if (!(flags[i].commands & command->bit))
			give_up(STATUS_USAGE, "`weft %s` has no --%s", command->name,
				flags[i].name);
		if (flags[i].commands & CALLER_ONLY && options->listen)
			give_up(STATUS_USAGE,
				"give --%s on the host that calls, which chooses for both",
				flags[i].name);
	}
	if (options->operand_count < command->least || options->operand_count > command->most)
		give_up(STATUS_USAGE, "too %s arguments; the usage is: weft %s [OPTION...]%s",
			options->operand_count < command->least ? "few" : "many", command->name,
			command->operands);
	if (options->links && strcasecmp(options->provider, "weft") != 0)
		give_up(STATUS_USAGE, "--link is for the provider weft");
	if (command->bit & (CHECK | BENCH) && is_across(options))
		oob_check_address(options);
}

static enum status run(struct options *options, int argc, char **argv)
{
	bool help = is_given('h', argc, argv), version = is_given('V', argc, argv);
	unsigned int given = read_arguments(options, argc, argv);
	const struct command *command = NULL;

	if (options->operand_count && !strcmp(options->operands[0], "help")) {
		help = true;
		options->operands++;
		options->operand_count--;
	}
	if (options->operand_count) {
		command = command_named(*options->operands++);
		options->operand_count--;
	}
	if (help) {
		print_help(command);
		return STATUS_FINE;
	}
	if (version) {
		print_version();
		return STATUS_FINE;
	}
	if (!command)
		give_up(STATUS_USAGE,
			"give a command: run, info, check, bench, stats or top; try `weft --help`");
	check_usage(command, options, given);
	if (!options->size_count)
		parse_sizes("8,4K,64K,1M", options);
	if (!options->wait)
		options->wait = options->listen ? 600 : 5;
	return command->run(options);
}

int main(int argc, char **argv)
{
	char **operands = allocate(((size_t)argc + 1) * sizeof(*operands));
	struct options options = { .operands = operands,
				   .timeout = 20,
				   .provider = "weft",
				   .window = 64,
				   .time = 0.2,
				   .interval = 1 };
	enum status status;

	/* Else a socket could take a closed one's number, and be sent the report. */
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
			_exit(STATUS_UNABLE);
	}
	values_start();
	output_start(is_given('j', argc, argv));
	workers_start();
	status = output_finish(run(&options, argc, argv));
	free(operands);
	return (int)status;
}
