/* Prints section, key and default of the daemon's option tables, or of the plugin that the argument names. */
#include "config/options.h"
#include "host/plugin.h"

#include <stdio.h>

static void print_table(const char *section, const outboxd_option *options)
{
    for (; options && options->name; options++)
        printf("%s\t%s\t%s\n", section, options->name, options->default_value ? options->default_value : "");
}

int main(int count, char **arguments)
{
    if (count < 2) {
        print_table("outboxd", daemon_options);
        print_table("database", database_options);
        print_table("transport", transport_options);
        print_table("outbox", outbox_options);
        print_table("inbox", inbox_options);
        return 0;
    }
    Plugin plugin;
    if (!plugin_load(arguments[1], ".", &plugin, NULL))
        return 1;
    print_table("transport", plugin.options);
    print_table("inbox", plugin.receiver ? plugin.receiver->options : NULL);
    return 0;
}
