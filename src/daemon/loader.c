#include "daemon/loader.h"

#include "store/marking.h"

static bool run(void *owner, Db *db, GError **error)
{
    Setup *setup = ((Loader *)owner)->setup;
    return setup_resolve(setup, db, error) && mappings_record(db, setup->config, error);
}

static void on_resolved(void *owner, const GError *error)
{
    ((Loader *)owner)->error = error ? g_error_copy(error) : NULL;
}

void loader_start(Loader *loader, uv_loop_t *loop, Setup *setup)
{
    DbOptions options = relay_db_options(setup->config, "start");
    options.by_index = false;
    *loader = (Loader){.setup = setup,
                       .worker = db_worker_start(loop, setup->config, options, NULL, NULL),
                       .job = {.run = run, .done = on_resolved, .owner = loader}};
    loader_try_again(loader);
}

void loader_try_again(Loader *loader)
{
    g_clear_error(&loader->error);
    db_worker_submit(loader->worker, &loader->job);
}

Setup *loader_finish(Loader *loader)
{
    g_clear_error(&loader->error);
    g_clear_pointer(&loader->worker, db_worker_stop);
    return g_steal_pointer(&loader->setup);
}
