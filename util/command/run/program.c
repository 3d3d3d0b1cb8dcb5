#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include "command/command.h"
#include "command/line.h"
#include "program.h"

#define DEFAULT_PATH "/bin:/usr/bin"
#define PATIENCE 15.0
#define OUTPUT_MAX (256 << 10)

static bool is_program(const char *file)
{
	struct stat status;

	return !stat(file, &status) && S_ISREG(status.st_mode) && !access(file, X_OK);
}

const char *program_find(const char *word, const char *path)
{
	char *rest = kept("%s", path ?: DEFAULT_PATH);

	if (strchr(word, '/'))
		return is_program(word) ? word : NULL;
	for (const char *folder; (folder = strsep(&rest, ":"));) {
		const char *file = kept("%s/%s", *folder ? folder : ".", word);

		if (is_program(file))
			return file;
	}
	return NULL;
}

const char *program_beside(const char *other, const char *name)
{
	char real[PATH_MAX];
	const char *places[] = { realpath(other, real) ?: other, other };

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		const char *file =
			kept("%.*s%s", (int)(basename(places[i]) - places[i]), places[i], name);

		if (is_program(file))
			return file;
	}
	return NULL;
}

const char *program_real_name(const char *file)
{
	char real[PATH_MAX];

	return kept("%s", basename(realpath(file, real) ?: file));
}

/* In a session of its own, it cannot touch the terminal, and can be ended with its children. */
static _Noreturn void become(const char *const *command, const char *assignment, int output)
{
	int nothing = open("/dev/null", O_RDWR);

	setsid();
	dup2(output, STDOUT_FILENO);
	dup2(nothing, STDIN_FILENO);
	dup2(nothing, STDERR_FILENO);
	if (assignment)
		putenv((char *)assignment);
	execvp(command[0], (char *const *)command);
	_exit(EXIT_FAILURE);
}

static const char *read_all(int fd)
{
	double deadline = seconds_now() + PATIENCE;
	char *buffer = allocate(OUTPUT_MAX + 1);
	const char *text;
	size_t length = 0;

	for (ssize_t more = 1; more > 0 && seconds_now() < deadline;) {
		if (poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 1000) <= 0)
			continue;
		more = read(fd, buffer + length, OUTPUT_MAX - length);
		length += more > 0 ? (size_t)more : 0;
	}
	text = kept("%s", buffer);
	free(buffer);
	return text;
}

const char *program_output(const char *const *command, const char *assignment)
{
	const char *text;
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC))
		return "";
	pid = fork();
	if (!pid)
		become(command, assignment, ends[1]);
	close(ends[1]);
	text = read_all(ends[0]);
	close(ends[0]);
	/* It may have files to remove after it has closed its output. */
	for (int naps = 0; pid > 0 && !waitpid(pid, NULL, WNOHANG); naps++) {
		if (naps == 500)
			kill(-pid, SIGKILL);
		poll(NULL, 0, 2);
	}
	return text;
}

const char *program_libraries(const char *file)
{
	int fd = open(file, O_RDONLY | O_CLOEXEC);
	char magic[SELFMAG] = "";
	bool is_elf =
		fd >= 0 && read(fd, magic, SELFMAG) == SELFMAG && !memcmp(magic, ELFMAG, SELFMAG);
	const char *ldd = program_find("ldd", getenv("PATH")) ?: program_find("ldd", NULL);

	if (fd >= 0)
		close(fd);
	return is_elf && ldd ? program_output((const char *[]){ ldd, "--", file, NULL }, NULL) : "";
}
