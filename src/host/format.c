#include "host/format.h"

#include "host/format_cloudevents.h"
#include "host/format_debezium.h"

void format_apply(const Binding *binding, ColumnForms forms, GPtrArray *events)
{
    const Section *section = binding->section;
    const char *format = section_text(section, "format");
    if (g_str_equal(format, "cloudevents"))
        format_cloudevents(&binding->traits, events);
    else if (g_str_equal(format, "debezium"))
        format_debezium(section_number(section, "key_converter"), section_number(section, "value_converter"), forms,
                        events);
}
