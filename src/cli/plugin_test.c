/* `outboxd plugin-test`. Each check runs in a child process, so that a crash or a hang is a finding like any other. */
#include "cli/commands.h"

#include "base/text.h"
#include "cli/plugin_test_checks.h"
#include "host/services.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define ORIGIN "command line"

static Config *config_from_arguments(const char *plugin, char *const *settings, GError **error)
{
    static const outboxd_setting defaults[] = {{"topics", "plugin-test"}, {"timeout", "5s"}, {"connect_timeout", "2s"}};
    g_autoptr(GPtrArray) sections = config_sections_new();
    Section *section = section_new("transport", "plugin-test", ORIGIN, 1);
    g_ptr_array_add(sections, section);
    section_add(section, "plugin", plugin, 1);
    for (int i = 0; settings[i]; i++) {
        g_auto(GStrv) halves = g_strsplit(settings[i], "=", 2);
        if (g_strv_length(halves) != 2) {
            fail(error, ERROR_USAGE, "setting %d is not of the form KEY=VALUE", i + 1);
            return NULL;
        }
        section_add(section, halves[0], halves[1], i + 2);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(defaults); i++) {
        if (!section_find(section, defaults[i].name))
            section_add(section, defaults[i].name, defaults[i].value, 1);
    }
    return config_from_sections(ORIGIN, g_steal_pointer(&sections), error);
}

G_NORETURN static void run_in_child(const Check *check, const Subject *subject, Report *report)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_IGN); /* As in the relay. */
    dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
    Rig rig;
    rig_init(&rig, subject, report);
    check->run(&rig);
    rig_fini(&rig);
    _exit(0);
}

/* Waits for the child's end, and completes the report if the child could not. */
static void supervise(pid_t child, Report *report)
{
    int status = 0;
    const char *overstayer = NULL;
    while (waitpid(child, &status, WNOHANG) == 0) {
        const char *callback = report->callback;
        if (!overstayer && callback && clock_now() > report->deadline) {
            overstayer = callback;
            kill(child, SIGKILL);
        }
        g_usleep(5 * MILLISECOND);
    }
    if (report->outcome == OUTCOME_FAILED || (report->outcome != OUTCOME_UNFINISHED && status == 0))
        return;

    const char *callback = report->callback;
    g_autofree char *place = callback ? g_strdup_printf("in `%s`", callback) : g_strdup("between callbacks");
    report->outcome = OUTCOME_FAILED;
    if (overstayer)
        g_snprintf(report->remark, sizeof report->remark, "`%s` did not return in time", overstayer);
    else if (WIFSIGNALED(status))
        g_snprintf(report->remark, sizeof report->remark, "it crashed %s (%s)%s", place, g_strsignal(WTERMSIG(status)),
                   WTERMSIG(status) == SIGSEGV ? "; note that an event is gone after its verdict" : "");
    else
        g_snprintf(report->remark, sizeof report->remark, "it ended the process %s, with status %d", place,
                   WEXITSTATUS(status));
}

static void print_line(const char *start, const char *plugin_text)
{
    g_autoptr(GString) line = g_string_new(start);
    text_append_printable(line, plugin_text);
    puts(line->str);
    fflush(stdout);
}

static bool run_check(const Check *check, const Subject *subject, Report *report, GError **error)
{
    static const char *const labels[] = {
        [OUTCOME_PASSED] = "ok", [OUTCOME_SKIPPED] = "skip", [OUTCOME_FAILED] = "FAIL"};
    *report = (Report){0};
    pid_t child = fork();
    if (child < 0)
        return fail(error, ERROR_FAILED, "cannot start a process: %s", g_strerror(errno));
    if (child == 0)
        run_in_child(check, subject, report);
    supervise(child, report);

    g_autofree char *start = g_strdup_printf("%-5s%-25s", labels[report->outcome], check->title);
    print_line(start, report->remark);
    return report->outcome != OUTCOME_FAILED ||
           fail(error, ERROR_FAILED, "the plugin %s failed the check \"%s\"", subject->plugin->name, check->title);
}

/* Stops at the first failure, which later checks would only repeat. */
static bool run_checks(const Subject *subject, Report *report, GError **error)
{
    unsigned confirmed = 0;
    g_autofree char *first_failure = NULL;
    for (const Check *check = plugin_checks; check->title; check++) {
        if (!run_check(check, subject, report, error))
            return false;
        confirmed += report->verdicts[OUTBOXD_CONFIRMED];
        if (!first_failure)
            first_failure = g_strdup(report->last_failure);
    }
    if (confirmed)
        puts("The plugin keeps the rules.");
    else
        print_line("No rule was broken, but nothing was confirmed, so delivery is untested: ", first_failure);
    return true;
}

static bool test_plugin(const char *plugin, char *const *settings, GError **error)
{
    g_autoptr(Config) config = config_from_arguments(plugin, settings, error);
    if (!config)
        return false;
    const TransportConfig *transport = config->transports->pdata[0];
    g_autofree Binding *binding = binding_for_transport(config, transport, error);
    if (!binding)
        return false;
    g_auto(Services) services;
    services_init(&services, binding);

    Report *report = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (report == MAP_FAILED)
        return fail(error, ERROR_FAILED, "cannot share memory: %s", g_strerror(errno));
    Subject subject = {&binding->plugin, &services.host, binding->section, transport->topics[0]};
    bool passed = run_checks(&subject, report, error);
    munmap(report, sizeof *report);
    return passed;
}

bool command_plugin_test(Cli *cli, GError **error)
{
    if (!cli_parse(cli, NULL, error))
        return false;
    if (!cli->arguments[0])
        return fail(error, ERROR_USAGE, "name the plugin: outboxd plugin-test FILE [KEY=VALUE...]");
    return test_plugin(cli->arguments[0], cli->arguments + 1, error);
}
