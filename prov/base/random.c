#include <errno.h>
#include <sys/random.h>
#include <weft/base/random.h>

int weft_random(void *buffer, size_t length)
{
	char *next = buffer;

	while (length) {
		ssize_t got = getrandom(next, length, 0);

		if (got < 0 && errno != EINTR)
			return -errno;
		if (got > 0) {
			next += got;
			length -= (size_t)got;
		}
	}
	return 0;
}

int weft_random_id(uint64_t *id)
{
	int err;

	do
		err = weft_random(id, sizeof(*id));
	while (!err && !*id);
	return err;
}
