#include <stdio.h>
#include <weft/base/log.h>

struct fi_provider weft_provider = { .name = "weft" };

/* A count, for all threads: in a plugin, a thread-local variable takes memory and may abort. */
static atomic_int muted;

bool weft_log_once(atomic_bool *told)
{
	return !muted && !atomic_exchange(told, true);
}

void weft_log_mute(bool mute)
{
	muted += mute ? 1 : -1;
}

bool weft_log_is_muted(void)
{
	return muted;
}

const char *weft_printable(char *buffer, size_t size, const char *text)
{
	size_t used = 0;

	for (; *text && used + sizeof("\\xff") <= size; text++) {
		unsigned char byte = (unsigned char)*text;

		if (byte < ' ' || byte == 0x7f)
			used += (size_t)snprintf(buffer + used, size - used, "\\x%02x", byte);
		else
			buffer[used++] = *text;
	}
	buffer[used] = '\0';
	return buffer;
}
