#include "host/format.h"

void format_apply(const Binding *binding, GPtrArray *events)
{
    if (g_str_equal(section_text(binding->section, "format"), "raw"))
        return;
    for (unsigned i = 0; i < events->len; i++)
        ((Event *)events->pdata[i])->defect = "this build knows only format = raw";
}
