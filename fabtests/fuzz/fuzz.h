/*
 * A fuzz target reads its input as a script for two real endpoints in this process, and for what
 * goes wrong between them. So any input gets deep, and none depends on the layout of a message.
 *
 * There is one thread, and nothing leaves the process: the linker hands each call that is named in
 * a WRAP() to the stand-in that follows it.
 */
#pragma once

#include <weft/base/settings.h>
#include <weft/base/stats.h>

#define WRAP(name) __typeof__(name) __wrap_##name, __real_##name

#define require(condition, rule) ((condition) ? (void)0 : broken(rule))
_Noreturn void broken(const char *rule);

/* input.c. Past its end an input reads as zeroes. */
void input_open(const uint8_t *bytes, size_t length);
bool input_is_over(void);
unsigned int take_byte(void);
/* Small, near a power of two, or any. */
uint64_t take_number(void);
/* Returns how many, which the input decides. */
size_t take_bytes(void *bytes, size_t most);

static inline unsigned int take_below(size_t limit)
{
	return take_byte() % limit;
}

/* tamper.c: changes that wait for something to pass a place. */
enum place {
	AT_MESSAGE,	 /* an active message, on its way from the link to the protocols */
	AT_MIDWAY,	 /* the same on shm, while its handler is reading it */
	AT_CM_MSG,	 /* a handshake message, before it is signed */
	AT_PRIVATE_DATA, /* the application's data with one, likewise */
	AT_STREAM,	 /* what one recv gives */
	AT_PACKET,	 /* what the verbs device puts in a receive buffer */
	AT_JOB,		 /* the words of a single copy that two neighbours share */
	PLACES,
};

enum passage {
	PASS_ONCE,
	PASS_NEVER,
	PASS_TWICE,
};

void tamper_reset(void);
/* The next of a kind, or a later one. Only the two sorts of message have kinds other than 0. */
void tamper_plan(enum place place, unsigned int kind);
bool tamper_is_planned(enum place place);
/* The length may grow to the capacity. */
enum passage tamper(enum place place, unsigned int kind, void *bytes, size_t *length,
		    size_t capacity);
/* One change now, from the input, that keeps the length. */
void scribble(void *bytes, size_t length);

/* Nothing has been changed, cut or restarted in this run, so nothing may go wrong. */
extern bool honest;

/* What a run may come to that weft has no counter for. */
enum sight {
	SAW_CONNECTION, /* of connected endpoints, that opened */
	SAW_REJECTION,
	SAW_FAST_POST,
	SAW_LONE_ACCESS_CHANGED,
	SAW_SHARED_REPLY_CHANGED,
	SAW_SHARED_WORDS_CHANGED,
	SAW_BATON_CHANGED,
	SAW_LOOK_AHEAD_CHANGED, /* what tcp reads behind a payload that it receives in place */
	SAW_CROWD,		/* a link with at least 200 peers */
	SIGHTS,
};

struct target {
	const char *name;
	void (*run)(const struct target *target);

	/* For play(). */
	unsigned int links; /* of which a run takes one, unless it starts apart */
	bool starts_apart;  /* the script sees the first handshake too */
	bool keys_may_differ;
	bool always_connected; /* otherwise a quarter of the runs have connected endpoints */
	void (*meddle)(void);

	/* What its corpus must reach: places and sights, a bit each, and weft's counters by name. */
	unsigned int places, sights;
	const char *counters;
};

void play(const struct target *target);
void play_crowd(const struct target *target);
void parse_names(const struct target *target);
/* weft's defaults. */
void read_settings(struct weft_settings *settings);

/* Over all runs. */
struct tally {
	struct weft_stats stats;
	uint64_t changes[PLACES];
	uint64_t changed_types; /* of active messages, a bit each */
	uint64_t sights[SIGHTS];
	uint64_t names, settings; /* that were accepted */
};

extern struct tally tally;
extern const struct target *const targets[];
/* Ends the program if there is none of that name. */
const struct target *target_choose(const char *name);

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);
