#include <dirent.h>
#include <sys/mman.h>
#include <unistd.h>
#include "process.h"

static size_t count_entries(const char *path)
{
	DIR *directory = opendir(path);
	size_t count = 0;

	rig_check(directory, "cannot list %s", path);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

size_t count_descriptors(void)
{
	return count_entries("/proc/self/fd");
}

size_t count_threads(void)
{
	return count_entries("/proc/self/task");
}

int getinfo_printing(const struct fi_info *hints, char printed[TEXT_MAX])
{
	int file = memfd_create("stderr", 0);
	int saved = dup(STDERR_FILENO);
	struct fi_info *info = NULL;
	ssize_t length;
	int status;

	rig_true(file >= 0 && saved >= 0);
	rig_equal(dup2(file, STDERR_FILENO), STDERR_FILENO);
	status = fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &info);
	rig_equal(dup2(saved, STDERR_FILENO), STDERR_FILENO);
	fi_freeinfo(info);

	length = pread(file, printed, TEXT_MAX - 1, 0);
	rig_true(length >= 0);
	printed[length] = '\0';
	close(saved);
	close(file);
	return status;
}
