#include <dirent.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include "endpoint.h"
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

size_t count_mappings(const char *text)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX];
	size_t count = 0;

	rig_check(maps, "cannot read the mappings");
	while (fgets(line, sizeof(line), maps))
		count += !!strstr(line, text);
	fclose(maps);
	return count;
}

size_t heap_used(void)
{
#ifdef __SANITIZE_ADDRESS__
	size_t __sanitizer_get_current_allocated_bytes(void);

	return __sanitizer_get_current_allocated_bytes();
#else
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
#endif
}

bool is_asleep(pid_t thread)
{
	char text[1024];
	FILE *file;

	snprintf(text, sizeof(text), "/proc/%d/stat", thread);
	file = fopen(text, "re");
	rig_true(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strstr(text, ") S ");
}

void set_limit(int resource, uint64_t limit)
{
	struct rlimit both;

	rig_ok(getrlimit(resource, &both));
	both.rlim_cur = limit < both.rlim_max ? limit : both.rlim_max;
	rig_ok(setrlimit(resource, &both));
}

void await_child(pid_t child)
{
	int status;

	rig_equal(waitpid(child, &status, 0), child);
	rig_equal(status, 0);
}

void start_libfabric(void)
{
	struct fi_param *params;
	int count;

	rig_ok(fi_getparams(&params, &count));
	fi_freeparams(params);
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
