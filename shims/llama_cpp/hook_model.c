/* Loading and freeing models. The first one takes updates; a later one is a draft, and is left as
 * it is. */
#include "hook_model.h"

#include "message.h"
#include "updater.h"

static llama_model *served;
static bool asleep;

const llama_model *served_model(void)
{
    return served;
}

static bool load_served(const char *path, llama_model_params params, refit_error *error)
{
    shim_settings settings;
    if (!settings_read(&settings, error))
        return false;
    params.use_mmap = false;        /* a mapped file is read-only */
    params.use_extra_bufts = false; /* these hold repacked weights */
    llama_model *model = llama()->model_load_from_file(path, params);
    if (!model)
        return SHIM_FAIL(error, "llama.cpp could not load it");
    if (!updater_start(model, &settings, error)) {
        llama()->model_free(model);
        return false;
    }
    served = model;
    return true;
}

llama_model *llama_model_load_from_file(const char *path, llama_model_params params)
{
    const llama_functions *real = llama(); /* `params` means nothing until this has returned */
    bool has_no_weights = params.no_alloc || params.vocab_only;
    if (has_no_weights || (served && !asleep))
        return real->model_load_from_file(path, params);

    refit_error error;
    if (!served && !load_served(path, params, &error))
        shim_log("cannot refit %s: %s", path, error.message);
    asleep = false;
    return served;
}

/* A server that sleeps frees its model and loads the file again on waking, which would bring back
 * the first weights unnoticed. So the model is kept, and goes on taking updates. */
void llama_model_free(llama_model *model)
{
    if (model && model == served)
        asleep = true;
    else
        llama()->model_free(model);
}

void llama_backend_free(void)
{
    updater_stop();
    llama()->backend_free();
}
