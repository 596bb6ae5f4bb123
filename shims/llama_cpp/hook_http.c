/* Holding new requests back during an update, and turning them away from torn weights. */
#include "abi.h"
#include "gate.h"

#include <string.h>

static bool asks_for_health(const http_request *request)
{
    const char *path = request->path.text;
    const char *last = strrchr(path, '/');
    return last && strcmp(last, "/health") == 0;
}

static void answer_torn(http_response *response)
{
    static const char type[] = "application/json; charset=utf-8";
    static const char body[] =
        "{\"error\":{\"code\":503,\"type\":\"unavailable_error\",\"message\":\"librefit: an update "
        "failed part way, so the weights are torn; the next update repairs them\"}}";
    response->status = 503;
    llama()->http_set_content(response, body, sizeof body - 1,
                              &(cxx_string){.text = type, .length = sizeof type - 1});
}

bool http_dispatch(const void *server, http_request *request, http_response *response,
                   const void *handlers)
{
    const llama_functions *real = llama(); /* `request` means nothing until this has returned */
    bool may_decode = strcmp(request->method.text, "POST") == 0;
    if (may_decode)
        gate_await_opening();
    if (gate_is_torn() && (may_decode || asks_for_health(request))) {
        answer_torn(response);
        return true;
    }
    return real->http_dispatch(server, request, response, handlers);
}
