#include <stdint.h>
#include "json.h"

/* Reads one character and returns its length. Overlong forms and surrogates are not UTF-8. */
static int decode(const unsigned char *bytes, uint32_t *code)
{
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	int length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
	uint32_t value = bytes[0] & (0xffU >> length);

	*code = bytes[0];
	if (bytes[0] < 0xc0)
		return 1;
	for (int i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 1;
		value = value << 6 | (bytes[i] & 0x3f);
	}
	if (value < least[length] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
		return 1;
	*code = value;
	return length;
}

void weft_json_string(FILE *stream, const char *text)
{
	fputc('"', stream);
	while (*text) {
		uint32_t code;

		text += decode((const unsigned char *)text, &code);
		if (code == '"' || code == '\\')
			fprintf(stream, "\\%c", (int)code);
		else if (code > 0xffff)
			fprintf(stream, "\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10),
				0xdc00 + (code & 0x3ff));
		else if (code < ' ' || code > '~')
			fprintf(stream, "\\u%04x", code);
		else
			fputc((int)code, stream);
	}
	fputc('"', stream);
}

void weft_json_add_text(FILE *out, const char *name, const char *text)
{
	fprintf(out, ",\"%s\":", name);
	if (text && *text)
		weft_json_string(out, text);
	else
		fputs("null", out);
}

void weft_json_add_number(FILE *out, const char *name, long number)
{
	if (number < 0)
		weft_json_add_text(out, name, NULL);
	else
		fprintf(out, ",\"%s\":%ld", name, number);
}

void weft_json_add_bool(FILE *out, const char *name, bool value)
{
	fprintf(out, ",\"%s\":%s", name, value ? "true" : "false");
}

void weft_json_begin_named(FILE *out, bool first, const char *name)
{
	fputs(first ? "{\"name\":" : ",{\"name\":", out);
	weft_json_string(out, name);
}
