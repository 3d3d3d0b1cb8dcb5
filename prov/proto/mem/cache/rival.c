#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/base/clock.h>
#include <weft/base/limits.h>
#include "rival.h"
#include "uffd.h"

/* Looking takes at most one part in so many of the time. */
#define RIVAL_SHARE 1000

static bool find_rival(void)
{
	static const char kind[] = "anon_inode:[userfaultfd]";
	DIR *folder = opendir("/proc/self/fd");
	const struct dirent *entry;
	char target[sizeof(kind)];
	bool found = false;

	if (!folder) {
		weft_limit_check_errno();
		return true;
	}
	while (!found && (entry = readdir(folder))) {
		found = readlinkat(dirfd(folder), entry->d_name, target, sizeof(target)) ==
				sizeof(kind) - 1 &&
			!memcmp(target, kind, sizeof(kind) - 1) &&
			strtol(entry->d_name, NULL, 10) != weft_uffd_fd();
	}
	closedir(folder);
	return found;
}

/* From Linux 6.2 on, the folder's size is the number of descriptors. */
bool weft_has_rival(struct weft_rival_search *search, bool must_be_sure)
{
	uint64_t now = weft_now();
	struct stat folder;

	if (stat("/proc/self/fd", &folder))
		folder.st_size = 0;
	if (now < search->next_look && folder.st_size == search->descriptors &&
	    (folder.st_size || !must_be_sure))
		return search->found;
	search->found = find_rival();
	search->descriptors = folder.st_size;
	search->next_look = now + RIVAL_SHARE * (weft_now() - now);
	return search->found;
}
