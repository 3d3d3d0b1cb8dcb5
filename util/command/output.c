#include <errno.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>
#include "output.h"

#define ERASE_RIGHT "\033[K"
#define ERASE_LINE "\r" ERASE_RIGHT
#define ERASE_BELOW "\033[J"
#define CURSOR_HOME "\033[H"

static bool wants_json, has_terminal;
static volatile sig_atomic_t progress_shown;

static bool is_terminal(int fd)
{
	const char *terminal = getenv("TERM");

	return isatty(fd) && !(terminal && !strcmp(terminal, "dumb"));
}

static struct winsize size_of(int fd)
{
	struct winsize size = { 0 };

	ioctl(fd, TIOCGWINSZ, &size);
	return (struct winsize){ .ws_row = size.ws_row ?: 24, .ws_col = size.ws_col ?: 80 };
}

void output_start(bool json)
{
	setlocale(LC_CTYPE, "");
	setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
	wants_json = json;
	has_terminal = is_terminal(STDERR_FILENO);
}

enum status output_finish(enum status status)
{
	progress_clear();
	if (!fflush(stdout) && !ferror(stdout))
		return status;
	complain("cannot write to standard output");
	return STATUS_UNABLE;
}

/* Those that turn the direction of the text count as printable, but would reorder the line. */
static bool is_plain(wchar_t character)
{
	return iswprint((wint_t)character) && !(character >= 0x202a && character <= 0x202e) &&
	       !(character >= 0x2066 && character <= 0x2069);
}

static void put_escaped(FILE *stream, const char *text, size_t columns)
{
	for (size_t left = strlen(text), length; left; text += length, left -= length) {
		mbstate_t state = { 0 };
		wchar_t character;
		size_t width;
		bool plain;

		length = mbrtowc(&character, text, left, &state);
		plain = length <= left && is_plain(character);
		width = plain ? (size_t)wcwidth(character) : strlen("\\xff");
		if (width > columns)
			return;
		columns -= width;
		if (plain) {
			fwrite(text, 1, length, stream);
		} else {
			fprintf(stream, "\\x%02x", (unsigned char)*text);
			length = 1;
		}
	}
}

static void put_line(FILE *stream, const char *prefix, const char *text)
{
	progress_clear();
	fputs(prefix, stream);
	put_escaped(stream, text, SIZE_MAX);
	fputc('\n', stream);
	fflush(stream);
}

void show(const char *format, ...)
{
	char *text;

	if (wants_json)
		return;
	text = FORMAT_ARGUMENTS(format);
	put_line(stdout, "", text);
	free(text);
}

void show_verbatim(const char *line)
{
	if (!wants_json)
		puts(line);
}

void show_json(const json_t *report)
{
	if (!wants_json)
		return;
	progress_clear();
	json_dumpf(report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
	putchar('\n');
}

void complain(const char *format, ...)
{
	char *text = FORMAT_ARGUMENTS(format);

	put_line(stderr, "weft: ", text);
	free(text);
}

void pass_on(const char *line)
{
	put_line(stderr, "", line);
}

void give_up(enum status status, const char *format, ...)
{
	char *text = FORMAT_ARGUMENTS(format);

	put_line(stderr, "weft: ", text);
	show_json(json_pack("{so}", "error", text_value("%s", text)));
	/* The callers have not freed what they hold, which exit would have a leak checker report. */
	_exit((int)output_finish(status));
}

void progress_show(const char *format, ...)
{
	char *text;

	if (!has_terminal)
		return;
	text = FORMAT_ARGUMENTS(format);
	progress_shown = true;
	fputs(ERASE_LINE, stderr);
	/* A line that wraps could not be erased. */
	put_escaped(stderr, text, size_of(STDERR_FILENO).ws_col - 1U);
	fflush(stderr);
	free(text);
}

void progress_clear(void)
{
	if (!progress_shown)
		return;
	while (write(STDERR_FILENO, ERASE_LINE, strlen(ERASE_LINE)) < 0 && errno == EINTR)
		;
	progress_shown = false;
}

/* The last row is left to the cursor, so that nothing scrolls and the shell goes on below. */
size_t screen_rows(void)
{
	size_t rows = size_of(STDOUT_FILENO).ws_row;

	return wants_json || !is_terminal(STDOUT_FILENO) ? 0 : rows - (rows > 1);
}

void screen_show(const json_t *lines)
{
	size_t rows = screen_rows(), columns = size_of(STDOUT_FILENO).ws_col - 1U;

	fputs(CURSOR_HOME, stdout);
	for (size_t i = 0; i < json_array_size(lines) && i < rows; i++) {
		put_escaped(stdout, json_string_value(json_array_get(lines, i)), columns);
		fputs(ERASE_RIGHT "\n", stdout);
	}
	fputs(ERASE_BELOW, stdout);
	fflush(stdout);
}
