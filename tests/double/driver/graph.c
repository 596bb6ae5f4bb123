/* Replaying captures. Each lane gets its own stream, so a missing edge gives wrong data. */
#include "driver/capture.h"
#include "driver/context.h"
#include "driver/stream.h"

struct CUgraphExec_st {
    dbl_object object;
    const dbl_capture *capture;
    CUstream lanes[DBL_MAX_LANES];
    dbl_mark last_launch;
};

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    DBL_TRY(dbl_check(graph, DBL_GRAPH));
    DBL_RULE(flags <= CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH, CUDA_ERROR_INVALID_VALUE,
             "the double lacks the flags %#llx", flags);
    *exec = dbl_create(DBL_GRAPH_EXEC, sizeof(struct CUgraphExec_st), graph->object.context);
    (*exec)->capture = graph->capture;
    for (int lane = 0; lane < graph->capture->lanes; lane++)
        (*exec)->lanes[lane] = dbl_queue_hidden(graph->capture->streams[lane]->object.context);
    return CUDA_SUCCESS;
}

static void wait_for(CUstream stream, const dbl_frontier *frontier)
{
    for (int lane = 0; lane < DBL_MAX_LANES; lane++)
        if (frontier->last[lane])
            dbl_enqueue_wait(stream, frontier->last[lane]->replayed);
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    DBL_TRY(dbl_check(exec, DBL_GRAPH_EXEC));
    DBL_TRY(dbl_stream_find_current(stream, &stream));
    DBL_TRY(dbl_capture_forbid(stream->capture, "a graph launch"));
    DBL_TRY(dbl_submit(stream, (dbl_work){.after = exec->last_launch}));
    for (int lane = 0; lane < exec->capture->lanes; lane++)
        dbl_enqueue_wait(exec->lanes[lane], dbl_tail(stream));
    for (dbl_node *node = exec->capture->first; node; node = node->next) {
        CUstream lane = exec->lanes[node->lane];
        wait_for(lane, &node->after);
        dbl_enqueue(lane, node->work);
        node->replayed = dbl_tail(lane);
    }
    wait_for(stream, &exec->capture->frontiers[0]);
    exec->last_launch = dbl_tail(stream);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(dbl_check(graph, DBL_GRAPH));
    dbl_retire(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(dbl_check(exec, DBL_GRAPH_EXEC));
    dbl_retire(exec);
    return CUDA_SUCCESS;
}
