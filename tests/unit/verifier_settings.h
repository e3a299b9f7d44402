/* Makes a verifier from a list of settings, with no ini file and no daemon. */
#ifndef OUTBOXD_TESTS_VERIFIER_SETTINGS_H
#define OUTBOXD_TESTS_VERIFIER_SETTINGS_H

#include "../../plugins/http/receiver/verifier.h"
#include "../../plugins/http/signature.h"

#include <string.h>

typedef struct settings_host {
    outboxd_host host;
    const outboxd_setting *settings; /* Ends with a NULL name. */
    const char **blamed;
} settings_host;

static const outboxd_setting *settings_at(const outboxd_host *host, size_t index)
{
    const outboxd_setting *setting = &((const settings_host *)host)->settings[index];
    return setting->name != NULL ? setting : NULL;
}

static const char *settings_option(const outboxd_host *host, const char *name)
{
    for (const outboxd_setting *each = ((const settings_host *)host)->settings; each->name != NULL; each++)
        if (strcmp(each->name, name) == 0)
            return each->value;
    return NULL;
}

static int64_t settings_number(const outboxd_host *host, const char *name)
{
    if (strcmp(name, "tolerance") == 0)
        return 300000;
    return g_strcmp0(settings_option(host, name), "base64") == 0 ? SIGNATURE_BASE64 : SIGNATURE_HEX;
}

static void settings_fail(const outboxd_host *host, const char *option, G_GNUC_UNUSED const char *format, ...)
{
    *((const settings_host *)host)->blamed = option;
}

/* NULL, with the option at fault in `*blamed`, if the settings are refused. */
static Verifier *verifier_from(const outboxd_setting *settings, const char **blamed)
{
    const settings_host self = {
        .host = {.option = settings_option, .number = settings_number, .setting = settings_at, .fail = settings_fail},
        .settings = settings,
        .blamed = blamed,
    };
    return verifier_new(&self.host);
}

#endif
