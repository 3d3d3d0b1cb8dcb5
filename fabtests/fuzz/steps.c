/* Between the handshake and its signatures: a peer that has the key, and says what it likes. */
#include <string.h>
#include "link/cm/handshake_io.h"
#include "fuzz.h"

enum {
	REMEMBERED = 1024
};

static struct weft_step said[REMEMBERED];
static size_t said_count;

WRAP(weft_talk_say);

static int say(struct weft_talk *talk, struct weft_step *step)
{
	int err = __real_weft_talk_say(talk, step);

	said[said_count++ % REMEMBERED] = *step;
	return err;
}

int __wrap_weft_talk_say(struct weft_talk *talk, struct weft_step *step)
{
	size_t length = offsetof(struct weft_step, signature);
	struct weft_step changed = *step;
	enum passage passage = tamper(AT_STEP, step->kind, &changed, &length, length);
	struct weft_private_data parcel;
	int err = 0;

	if (talk->enclosure) {
		parcel = *talk->enclosure;
		length = sizeof(parcel);
		tamper(AT_PARCEL, 0, &parcel, &length, length);
		talk->enclosure = &parcel;
	}
	if (passage == PASS_TWICE)
		say(talk, &changed);
	if (passage != PASS_NEVER)
		err = say(talk, &changed);
	talk->enclosure = NULL;
	return err;
}

static bool was_said(const struct weft_step *step)
{
	for (size_t age = 1; age <= weft_min(said_count, REMEMBERED); age++) {
		if (!memcmp(&said[(said_count - age) % REMEMBERED], step,
			    offsetof(struct weft_step, signature)))
			return true;
	}
	return false;
}

WRAP(weft_talk_hear);
int __wrap_weft_talk_hear(struct weft_talk *talk)
{
	int err = __real_weft_talk_hear(talk);

	require(err || was_said(&talk->step), "a step that nobody has signed is not heard");
	return err;
}
