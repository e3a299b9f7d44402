#include "cli/output.h"

#include "base/text.h"

#include <stdio.h>
#include <unistd.h>

#define JSON_FLAGS JSON_REAL_PRECISION(12)

enum {
    WIDEST_PADDING = 48
};

G_GNUC_PRINTF(1, 0) static void print_formatted(const char *format, va_list arguments)
{
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    g_autoptr(GString) line = g_string_new(NULL);
    text_append_printable(line, text);
    puts(line->str);
}

void print_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_formatted(format, arguments);
    va_end(arguments);
}

void print_labelled(Colour colour, const char *label, const char *format, ...)
{
    const char *no_colour = g_getenv("NO_COLOR");
    if (g_log_writer_supports_color(STDOUT_FILENO) && !(no_colour && *no_colour))
        printf("\033[1;%dm%s\033[0m ", colour, label);
    else
        printf("%s ", label);
    va_list arguments;
    va_start(arguments, format);
    print_formatted(format, arguments);
    va_end(arguments);
}

void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_FLAGS | JSON_INDENT(2));
    putchar('\n');
}

void print_progress(int64_t done, int64_t total)
{
    if (!isatty(STDERR_FILENO))
        return;
    (void)fputs("\r\033[K", stderr);
    if (done < total)
        (void)fprintf(stderr, "%lld of %lld", (long long)done, (long long)total);
}

const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

char *member_for_people(const json_t *object, const char *name)
{
    const json_t *value = json_object_get(object, name);
    if (!value || json_is_null(value))
        return g_strdup("-");
    if (json_is_number(value) && strstr(name, "seconds"))
        return text_duration(json_number_value(value));
    if (json_is_boolean(value))
        return g_strdup(json_is_true(value) ? "yes" : "no");
    g_autofree char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_FLAGS | JSON_ENCODE_ANY);
    GString *text = g_string_new(NULL);
    text_append_printable(text, dumped ? dumped : json_string_value(value));
    return g_string_free(text, false);
}

/* The titles if `row` is NULL. */
static char *cell(const Column *column, const json_t *row)
{
    return row ? member_for_people(row, column->member) : g_strdup(column->title);
}

static void widen(Listing *listing, const json_t *row)
{
    for (size_t i = 0; listing->columns[i].title; i++) {
        g_autofree char *text = cell(&listing->columns[i], row);
        long width = MIN(g_utf8_strlen(text, -1), WIDEST_PADDING);
        listing->widths[i] = MAX(listing->widths[i], width);
    }
}

static void print_row(const Listing *listing, const json_t *row)
{
    for (size_t i = 0; listing->columns[i].title; i++) {
        g_autofree char *text = cell(&listing->columns[i], row);
        if (listing->columns[i + 1].title)
            printf("%s%*s  ", text, (int)MAX(listing->widths[i] - g_utf8_strlen(text, -1), 0), "");
        else
            puts(text);
    }
}

void listing_add(void *owner, json_t *rows)
{
    Listing *listing = owner;
    if (!listing->as_json && listing->rows == 0 && json_array_size(rows) > 0) {
        widen(listing, NULL);
        for (size_t i = 0; i < json_array_size(rows); i++)
            widen(listing, json_array_get(rows, i));
        print_row(listing, NULL);
    }
    for (size_t i = 0; i < json_array_size(rows); i++, listing->rows++) {
        if (listing->as_json) {
            g_autofree char *line = json_dumps(json_array_get(rows, i), JSON_FLAGS);
            printf("%s\n%s", listing->rows ? "," : "[", line);
        } else {
            print_row(listing, json_array_get(rows, i));
        }
    }
}

void listing_finish(const Listing *listing, const char *if_empty)
{
    if (listing->as_json)
        puts(listing->rows ? "\n]" : "[]");
    else if (listing->rows == 0 && if_empty)
        puts(if_empty);
}
