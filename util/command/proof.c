#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <nettle/base16.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include "output.h"
#include "proof.h"

/* The provider signs with this key too, and nothing that it signs starts so. */
static const char purpose[] = "a caller of the weft command answers ";

/* Without the spaces around it, as the provider reads it. */
static size_t find_key(const char **key)
{
	size_t length;

	for (*key = getenv("FI_WEFT_KEY") ?: ""; isspace((unsigned char)**key);)
		++*key;
	for (length = strlen(*key); length && isspace((unsigned char)(*key)[length - 1]);)
		length--;
	return length;
}

struct proof_text proof_challenge(void)
{
	uint8_t bytes[SHA256_DIGEST_SIZE];
	struct proof_text challenge = { "" };
	const char *key;

	if (!find_key(&key))
		return challenge;
	if (getentropy(bytes, sizeof(bytes)))
		give_up(STATUS_UNABLE, "cannot get random bytes: %s", strerror(errno));
	base16_encode_update(challenge.text, sizeof(bytes), bytes);
	return challenge;
}

struct proof_text proof_answer(const char *challenge)
{
	uint8_t bytes[SHA256_DIGEST_SIZE];
	struct proof_text answer = { "" };
	struct hmac_sha256_ctx hmac;
	const char *key;
	size_t length = find_key(&key);

	if (!length)
		return answer;
	hmac_sha256_set_key(&hmac, length, (const uint8_t *)key);
	hmac_sha256_update(&hmac, strlen(purpose), (const uint8_t *)purpose);
	hmac_sha256_update(&hmac, strlen(challenge), (const uint8_t *)challenge);
	hmac_sha256_digest(&hmac, sizeof(bytes), bytes);
	base16_encode_update(answer.text, sizeof(bytes), bytes);
	return answer;
}

bool proof_is_right(const char *challenge, const char *answer)
{
	struct proof_text right = proof_answer(challenge);

	return strlen(answer) == sizeof(right.text) - 1 &&
	       memeql_sec(answer, right.text, sizeof(right.text));
}
