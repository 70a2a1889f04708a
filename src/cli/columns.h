/* Prints an array of JSON objects as a table for people. */
#pragma once

#include <jansson.h>
#include <stdio.h>

enum column_form {
	COLUMN_TEXT,   /* a string, or an array of them */
	COLUMN_NUMBER, /* in full */
	COLUMN_HEX,
	COLUMN_SCALED, /* in at most four digits and k, M, G... */
};

struct column {
	const char *heading;
	const char *key; /* "a.b" reaches into an object. What is null or missing shows as "-" */
	enum column_form form;
	const char *limit_key; /* if given, the cell reads VALUE/LIMIT */
};

const json_t *column_value(const json_t *row, const char *key);

static inline long long column_number(const json_t *row, const char *key)
{
	return json_integer_value(column_value(row, key));
}

/* `columns` ends with a zeroed entry. No rows print nothing, not even the headings. */
void columns_print(FILE *out, const char *indent, const struct column *columns, const json_t *rows);
