/* Holding new requests back during an update, and turning them away from torn weights. */
#include "abi.h"
#include "gate.h"

#include <stdio.h>
#include <string.h>

static bool asks_for_health(const http_request *request)
{
    const char *last = strrchr(request->path.text, '/');
    return last && strcmp(last, "/health") == 0;
}

/* Why nothing can be served, or NULL. The text needs no escaping in JSON. */
static const char *obstacle(void)
{
    if (gate_is_shut_down()) /* a request that was held until now would wait for ever */
        return "the server is shutting down";
    if (gate_is_torn())
        return "an update failed part way, so the weights are torn; the next update repairs them";
    return NULL;
}

static void answer_unavailable(http_response *response, const char *why)
{
    static const char type[] = "application/json; charset=utf-8";
    char body[256];
    snprintf(
        body, sizeof body,
        "{\"error\":{\"code\":503,\"type\":\"unavailable_error\",\"message\":\"librefit: %s\"}}",
        why);
    response->status = 503;
    llama()->http_set_content(response, body, strlen(body),
                              &(cxx_string){.text = type, .length = sizeof type - 1});
}

bool http_dispatch(const void *server, http_request *request, http_response *response,
                   const void *handlers)
{
    const llama_functions *real = llama(); /* `request` means nothing until this has returned */
    bool may_decode = strcmp(request->method.text, "POST") == 0;
    if (may_decode)
        gate_await_opening();
    const char *why = may_decode || asks_for_health(request) ? obstacle() : NULL;
    if (!why)
        return real->http_dispatch(server, request, response, handlers);
    answer_unavailable(response, why);
    return true;
}
