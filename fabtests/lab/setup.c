/* These tests run on rc, on Soft-RoCE, under the interposer. */
#include <stdlib.h>

/* weft is to post as it would on hardware, unless a test loses packets. */
__attribute__((constructor)) static void choose_link(void)
{
	setenv("WEFT_TEST_LINK", "rc", 1);
	setenv("WEFT_LAB_VENDOR", "other", 0);
}
