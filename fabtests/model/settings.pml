/* What the models share: the rule that is left out, the casts that play, locks and assertions. */
c_decl {
	\#include <stdlib.h>
	\#include <string.h>
	static int is_set_to(const char *variable, const char *value)
	{
		return getenv(variable) && !strcmp(getenv(variable), value);
	}
	static int left_out(const char *rule)
	{
		return is_set_to("WITHOUT", rule);
	}
	static int plays(const char *cast)
	{
		return is_set_to("CAST", cast) || (!getenv("CAST") && strcmp(cast, "everyone"));
	}
}

#define never_be(name, condition) name = (condition); assert(!name)
#define lock(which) atomic { !which -> which = true }
#define unlock(which) which = false
