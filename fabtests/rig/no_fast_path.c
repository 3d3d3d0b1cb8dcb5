/* This and the provider make a plugin that always takes the general path. */
#include <weft/proto/post_fast.h>

__attribute__((constructor)) static void turn_fast_path_off(void)
{
	weft_no_fast_path = true;
}
