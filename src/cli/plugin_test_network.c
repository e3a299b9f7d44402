/* A seccomp filter hands each connect() to a thread of ours. Unlike a network namespace, that needs no privilege,
 * and shows whether the plugin tried at all. */
#include "cli/plugin_test_network.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int listener;
static int refusals;

static bool is_internet_address(const struct seccomp_notif *call)
{
    sa_family_t family = AF_UNSPEC;
    struct iovec ours = {&family, sizeof family};
    struct iovec theirs = {GSIZE_TO_POINTER(call->data.args[1]), sizeof family};
    process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0);
    return family == AF_INET || family == AF_INET6;
}

static void *answer_connects(G_GNUC_UNUSED void *data)
{
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) {
            if (errno == EINTR || errno == ENOENT)
                continue;
            return NULL;
        }
        struct seccomp_notif_resp answer = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        if (is_internet_address(&call)) {
            g_atomic_int_inc(&refusals);
            answer = (struct seccomp_notif_resp){.id = call.id, .error = -ECONNREFUSED};
        }
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}

bool network_cut(GError **error)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_connect, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {G_N_ELEMENTS(steps), steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    if (listener < 0)
        return fail(error, ERROR_FAILED, "this system does not let connects be filtered (%s)", g_strerror(errno));
    g_thread_unref(g_thread_new("network", answer_connects, NULL));
    return true;
}

int network_refusals(void)
{
    return g_atomic_int_get(&refusals);
}
