#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <common/site_file.h>

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* An entry is never longer than its line, so it is written over the text that has been read. */
struct cursor {
	char *in, *out;
};

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* Any other name would do nothing, and is likelier a setting that lacks its prefix. */
static bool is_of_a_library(const char *name)
{
	static const char *const prefixes[] = { "FI_",	 "OMPI_",  "PRTE_",  "PMIX_",
						"MPIR_", "HYDRA_", "SHMEM_", "SLURM_" };

	for (size_t i = 0; i < sizeof(prefixes) / sizeof(prefixes[0]); i++) {
		if (starts_with(name, prefixes[i]))
			return true;
	}
	return false;
}

/* These return what is wrong, or NULL. */
static const char *take_name(struct cursor *at)
{
	size_t length = strspn(at->in, NAME_LETTERS);
	char *equals = at->in + length + strspn(at->in + length, BLANKS);

	if (!length || *equals != '=')
		return "it is not NAME=VALUE";
	if (!is_of_a_library(at->in))
		return "the name is of no library; those of weft's settings start with FI_WEFT_";
	memmove(at->out, at->in, length);
	at->out += length;
	*at->out++ = '=';
	at->in = equals + 1;
	return NULL;
}

static const char *take_value(struct cursor *at)
{
	bool after_blank = strspn(at->in, BLANKS);
	char quote = 0, *end = at->out;

	for (at->in += strspn(at->in, BLANKS); *at->in; at->in++) {
		char letter = *at->in;

		if (!quote && letter == '#' && after_blank)
			break;
		if (quote != '\'' && (letter == '$' || letter == '`'))
			return "nothing is expanded here; put $ and ` in single quotes";
		after_blank = !quote && strchr(BLANKS, letter);
		if (letter == '\\' && quote != '\'' && at->in[1] &&
		    strchr(quote ? "\"\\$`" : "\"\\$`' #", at->in[1]))
			*at->out++ = *++at->in;
		else if (quote ? letter == quote : letter == '"' || letter == '\'')
			quote = (char)(quote ? 0 : letter);
		else
			*at->out++ = letter;
		if (!after_blank)
			end = at->out;
	}
	at->out = end;
	*at->out++ = '\0';
	return quote ? "a quote is not closed" : NULL;
}

static const char *take_line(struct cursor *at)
{
	at->in += strspn(at->in, BLANKS);
	if (!*at->in || *at->in == '#' || *at->in == ';')
		return NULL;
	if (starts_with(at->in, "export") && strspn(at->in + strlen("export"), BLANKS))
		at->in += strlen("export") + strspn(at->in + strlen("export"), BLANKS);
	return take_name(at) ?: take_value(at);
}

/* The text has room for a second NUL. */
static bool parse(struct weft_site_file *file, char *text)
{
	struct cursor at = { .out = text };
	char *next = text + (starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);

	for (unsigned int number = 1; *next; number++) {
		char *end = next + strcspn(next, "\r\n");
		const char *problem;

		at.in = next;
		next = end + (starts_with(end, "\r\n") ? 2 : *end != '\0');
		*end = '\0';
		problem = take_line(&at);
		if (problem) {
			snprintf(file->problem, sizeof(file->problem), "is wrong in line %u: %s",
				 number, problem);
			return false;
		}
	}
	*at.out = '\0';
	return true;
}

/* Reads one byte more than a file may have. Returns the length, or -1 with errno. */
static ssize_t load(const char *path, char *text)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK), err;
	ssize_t length = 0, more;

	if (fd < 0)
		return -1;
	while ((more = read(fd, text + length, (size_t)(WEFT_SITE_FILE_MAX + 1 - length))) > 0)
		length += more;
	err = errno;
	close(fd);
	errno = err;
	return more < 0 ? -1 : length;
}

bool weft_site_file_read(struct weft_site_file *file, const char *path)
{
	ssize_t length;
	char *text;

	*file = (struct weft_site_file){ 0 };
	/* Behind a folder that it may not enter, a process cannot know of a file. */
	if (access(path, F_OK))
		return true;
	text = calloc(1, WEFT_SITE_FILE_MAX + 2);
	length = text ? load(path, text) : -1;
	if (length < 0)
		snprintf(file->problem, sizeof(file->problem), "cannot be read: %s",
			 strerror(errno));
	else if (length > WEFT_SITE_FILE_MAX)
		snprintf(file->problem, sizeof(file->problem), "is longer than %d KiB",
			 WEFT_SITE_FILE_MAX >> 10);
	else if (memchr(text, '\0', (size_t)length))
		snprintf(file->problem, sizeof(file->problem), "is no text; save it as UTF-8");
	else if (parse(file, text))
		file->entries = text;
	if (!file->entries)
		free(text);
	return file->entries;
}

const char *weft_site_file_get(const struct weft_site_file *file, const char *name)
{
	const char *value = NULL;

	weft_site_file_for_each(entry, file) {
		if (starts_with(entry, name) && entry[strlen(name)] == '=')
			value = entry + strlen(name) + 1;
	}
	return value;
}
