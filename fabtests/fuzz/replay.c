/*
 * Runs a target's corpus, with any compiler, and fails unless it still reaches what it should.
 *
 *   replay                 lists the targets
 *   replay TARGET FILE...  each line of a file is one input, in base64
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <nettle/base64.h>
#include "proto/core/wire.h"
#include "fuzz.h"

static void run_line(const char *line, size_t length)
{
	uint8_t *input = malloc(BASE64_DECODE_LENGTH(length));
	struct base64_decode_ctx decoder;
	size_t size;

	base64_decode_init(&decoder);
	require(input && base64_decode_update(&decoder, &size, input, length, line) &&
			base64_decode_final(&decoder),
		"a line of the corpus is base64");
	LLVMFuzzerTestOneInput(input, size);
	free(input);
}

/* Returns how many inputs it held. */
static size_t run_file(const char *path)
{
	FILE *file = fopen(path, "r");
	size_t count = 0, size = 0;
	char *line = NULL;
	ssize_t length;

	if (!file) {
		perror(path);
		exit(1);
	}
	while ((length = getline(&line, &size, file)) > 0) {
		printf("%s:%zu\n", path, ++count);
		fflush(stdout);
		run_line(line, (size_t)length);
	}
	free(line);
	fclose(file);
	return count;
}

static bool reached(uint64_t count, const char *what)
{
	printf("%8ju %s%s\n", (uintmax_t)count, what, count ? "" : ": NOT REACHED");
	return count;
}

static uint64_t counter(const char *name)
{
	for (size_t i = 0; weft_stat_name(i); i++) {
		if (!strcmp(weft_stat_name(i), name))
			return tally.stats.value[i];
	}
	return 0;
}

static bool is_deep(const struct target *target)
{
	static const char *const places[PLACES] = {
		[AT_MESSAGE] = "messages changed",
		[AT_MIDWAY] = "messages changed while read",
		[AT_CM_MSG] = "handshake messages changed",
		[AT_PRIVATE_DATA] = "private data changed",
		[AT_STREAM] = "reads changed",
		[AT_PACKET] = "packets changed",
		[AT_JOB] = "shared copies changed",
	};
	static const char *const sights[SIGHTS] = {
		[SAW_CONNECTION] = "connections opened",
		[SAW_REJECTION] = "requests rejected",
		[SAW_FAST_POST] = "fast posts",
		[SAW_LONE_ACCESS_CHANGED] = "lone accesses changed",
		[SAW_SHARED_REPLY_CHANGED] = "shared replies changed",
		[SAW_SHARED_WORDS_CHANGED] = "shared replies with words changed",
		[SAW_BATON_CHANGED] = "batons changed",
		[SAW_LOOK_AHEAD_CHANGED] = "reads changed behind a payload in place",
		[SAW_CROWD] = "checks with 200 peers",
	};
	char name[64];
	bool deep = true;
	int used;

	if (target->run == parse_names)
		return reached(tally.names, "names") && reached(tally.settings, "settings");
	for (enum sight sight = 0; sight < SIGHTS; sight++) {
		if (target->sights & 1U << sight)
			deep &= reached(tally.sights[sight], sights[sight]);
	}
	for (enum place place = 0; place < PLACES; place++) {
		if (target->places & 1U << place)
			deep &= reached(tally.changes[place], places[place]);
	}
	for (unsigned int type = 0; target->places & 1 << AT_MESSAGE && type < WEFT_TYPES; type++) {
		snprintf(name, sizeof(name), "changed a message of type %u", type);
		deep &= reached(tally.changed_types >> type & 1, name);
	}
	for (const char *rest = target->counters; sscanf(rest, "%63s%n", name, &used) == 1;
	     rest += used)
		deep &= reached(counter(name), name);
	return deep;
}

int main(int argc, char **argv)
{
	const struct target *target;
	size_t inputs = 0;

	if (argc == 1) {
		for (size_t i = 0; targets[i]; i++)
			puts(targets[i]->name);
		return 0;
	}
	target = target_choose(argv[1]);
	for (int i = 2; i < argc; i++)
		inputs += run_file(argv[i]);
	return !(reached(inputs, "inputs") && is_deep(target));
}
