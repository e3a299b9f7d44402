#include "number.h"

#include <float.h>
#include <math.h>

/* Without the sign, the point, the exponent, and zeros at either end. */
static GString *significant_digits(const char *number)
{
    GString *digits = g_string_new(NULL);
    for (; *number && g_ascii_tolower(*number) != 'e'; number++) {
        if (g_ascii_isdigit(*number) && (digits->len > 0 || *number != '0'))
            g_string_append_c(digits, *number);
    }
    while (digits->len > 0 && digits->str[digits->len - 1] == '0')
        g_string_truncate(digits, digits->len - 1);
    return digits;
}

static bool keeps_digits(double real, const char *text)
{
    g_autoptr(GString) written = significant_digits(text);
    if (written->len == 0)
        return true;
    if (written->len > DBL_DECIMAL_DIG || !isnormal(real))
        return false;
    char format[sizeof "%.16e"];
    char printed[G_ASCII_DTOSTR_BUF_SIZE];
    g_snprintf(format, sizeof format, "%%.%de", (int)written->len - 1);
    g_autoptr(GString) kept = significant_digits(g_ascii_formatd(printed, sizeof printed, format, real));
    return g_string_equal(written, kept);
}

amqp_field_value_t number_to_field(const char *text)
{
    gint64 integer = 0;
    if (g_ascii_string_to_signed(text, 10, G_MININT64, G_MAXINT64, &integer, NULL))
        return integer == (int32_t)integer ? (amqp_field_value_t){AMQP_FIELD_KIND_I32, {.i32 = (int32_t)integer}}
                                           : (amqp_field_value_t){AMQP_FIELD_KIND_I64, {.i64 = integer}};
    double real = g_ascii_strtod(text, NULL);
    if (strpbrk(text, ".eE") && keeps_digits(real, text))
        return (amqp_field_value_t){AMQP_FIELD_KIND_F64, {.f64 = real}};
    return (amqp_field_value_t){AMQP_FIELD_KIND_UTF8, {.bytes = amqp_cstring_bytes(text)}};
}
