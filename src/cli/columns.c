#include "cli/columns.h"

#include <string.h>

#include "util/compiler.h"

enum {
	MAX_COLUMNS = 16
};

struct cell {
	char text[300];
};

const json_t *column_value(const json_t *row, const char *key)
{
	for (const char *dot; (dot = strchr(key, '.')); key = dot + 1)
		row = json_object_getn(row, key, dot - key);
	return json_object_get(row, key);
}

static struct cell scale(double value)
{
	const char *prefix = " kMGTPE";
	struct cell cell;

	for (; value >= (*prefix == ' ' ? 9999.5 : 999.95) && prefix[1]; prefix++)
		value /= 1000;
	if (*prefix == ' ')
		snprintf(cell.text, sizeof(cell.text), "%.0f", value);
	else
		snprintf(cell.text, sizeof(cell.text), "%.1f%c", value, *prefix);
	return cell;
}

static struct cell join(const json_t *words)
{
	struct cell cell = { "-" };
	size_t used = 0;

	for (size_t i = 0; i < json_array_size(words) && used < sizeof(cell.text); i++)
		used += snprintf(cell.text + used, sizeof(cell.text) - used, "%s%s", i ? "," : "",
				 json_string_value(json_array_get(words, i)));
	return cell;
}

static struct cell format(const struct column *column, const json_t *row)
{
	const json_t *value = column_value(row, column->key);
	long long number = json_integer_value(value);
	struct cell cell;

	if (json_is_string(value))
		snprintf(cell.text, sizeof(cell.text), "%s", json_string_value(value));
	else if (!json_is_number(value))
		return join(value);
	else if (column->limit_key)
		snprintf(cell.text, sizeof(cell.text), "%lld/%lld", number,
			 (long long)json_integer_value(column_value(row, column->limit_key)));
	else if (column->form == COLUMN_SCALED)
		return scale(json_number_value(value));
	else
		snprintf(cell.text, sizeof(cell.text),
			 column->form == COLUMN_HEX ? "%#llx" : "%lld", number);
	return cell;
}

/* Prints the headings if `row` is NULL. */
static void print_row(FILE *out, const char *indent, const struct column *columns,
		      const int *widths, const json_t *row)
{
	fputs(indent, out);
	for (const struct column *column = columns; column->heading; column++, widths++) {
		bool is_last = !column[1].heading;
		bool is_left = column->form == COLUMN_TEXT || column->form == COLUMN_HEX;
		int width = !is_left ? *widths : is_last ? 0 : -*widths;

		fprintf(out, "%*s%s", width, row ? format(column, row).text : column->heading,
			is_last ? "\n" : "  ");
	}
}

void columns_print(FILE *out, const char *indent, const struct column *columns, const json_t *rows)
{
	size_t count = json_array_size(rows);
	int widths[MAX_COLUMNS] = { 0 };

	if (!count)
		return;
	for (size_t i = 0; columns[i].heading; i++) {
		widths[i] = (int)strlen(columns[i].heading);
		for (size_t row = 0; row < count; row++)
			widths[i] = (int)max_u64(
				widths[i],
				strlen(format(&columns[i], json_array_get(rows, row)).text));
	}
	print_row(out, indent, columns, widths, NULL);
	for (size_t row = 0; row < count; row++)
		print_row(out, indent, columns, widths, json_array_get(rows, row));
}
