// A list of work as a graph: captured, forked, built or embedded, and then changed in the ways that HIP offers.
//
// HIP 7.2 gets some correct uses of a graph with branches wrong, and these are left out. It sends each launch to the
// stream of the first. A branch can overtake the stream's earlier work, and a host node or a disabled node on another
// branch. And if HIP's own thread drops the last reference to such a graph, it can wait for itself.
#pragma once
#include <algorithm>

#include "world.h"

struct Recipe {
    World& world;
    std::vector<Work> work;
    enum { captured, forked, built, embedded, SHAPES } shape;
    hipGraph_t graph;
    hipGraphExec_t exec;
    // Where a graph with branches is launched.
    int home;

    explicit Recipe(World& world) : world(world), shape(decltype(shape)(world.dice.below(SHAPES))) {
        home = world.dice.below(LASTING_SLOT + 1);
        for (size_t count = 1 + world.dice.below(6); work.size() < count;) {
            Work next = world.any_work();
            if (next.type != Work::host_function || !has_branches()) work.push_back(next);
        }
        graph = make();
        CHECK(hipGraphInstantiateWithFlags(&exec, graph, 0));
    }

    bool has_branches() const { return shape == forked || shape == built; }

    bool is_whole() const {
        return std::all_of(work.begin(), work.end(), [](const Work& one) { return one.is_enabled; });
    }

    bool uses(const Buffer* buffer) const {
        return std::any_of(work.begin(), work.end(), [&](const Work& one) { return one.uses(buffer); });
    }

    hipGraph_t make() {
        if (shape == captured || shape == forked) return capture();
        hipGraph_t inner = build(), outer;
        if (shape == built) return inner;
        hipGraphNode_t node;
        CHECK(hipGraphCreate(&outer, 0));
        CHECK(hipGraphAddChildGraphNode(&node, outer, nullptr, 0, inner));
        CHECK(hipGraphDestroy(inner));
        return outer;
    }

    // A chain, or with only the edges that the buffers need.
    hipGraph_t build() {
        hipGraph_t made;
        std::vector<hipGraphNode_t> nodes;
        CHECK(hipGraphCreate(&made, 0));
        for (const Work& next : work) {
            std::vector<hipGraphNode_t> after;
            for (size_t index = 0; index < nodes.size(); index++)
                if (has_branches() ? next.conflicts_with(work[index]) : index + 1 == nodes.size())
                    after.push_back(nodes[index]);
            nodes.push_back(next.add_to(made, after));
        }
        return made;
    }

    hipGraph_t capture() {
        hipStream_t streams[2] = {world.streams[FIRST_CREATED], world.streams[FIRST_CREATED + 1]};
        hipEvent_t event;
        CHECK(hipEventCreate(&event));
        auto join = [&](int from) {
            CHECK(hipEventRecord(event, streams[from]));
            CHECK(hipStreamWaitEvent(streams[!from], event, 0));
        };
        CHECK(hipStreamBeginCapture(streams[0], hipStreamCaptureMode(work.size() % 3)));
        if (shape == forked) join(0);
        for (size_t index = 0; index < work.size(); index++) {
            int branch = shape == forked && index % 2;
            bool must_join = false;
            for (size_t other = !branch; shape == forked && other < index; other += 2)
                must_join |= work[index].conflicts_with(work[other]);
            if (must_join) join(!branch);
            work[index].queue(streams[branch]);
        }
        if (shape == forked) join(1);
        hipStreamCaptureStatus status;
        CHECK(hipStreamIsCapturing(streams[0], &status));
        EXPECT(status == hipStreamCaptureStatusActive);
        hipGraph_t made;
        CHECK(hipStreamEndCapture(streams[0], &made));
        CHECK(hipEventDestroy(event));
        return made;
    }

    std::vector<Buffer*> buffers() const {
        std::vector<Buffer*> all;
        for (const Work& one : work) all.insert(all.end(), {one.dst, one.src});
        return all;
    }

    void launch() {
        int slot = has_branches() ? home : world.any_slot();
        if (has_branches()) world.claim(buffers(), HOST);
        world.claim(buffers(), slot);
        CHECK(hipGraphLaunch(exec, world.streams[slot]));
        for (const Work& one : work) one.model();
    }

    // Some of its nodes, by one of the ways to find them.
    std::vector<hipGraphNode_t> find_nodes() {
        hipGraphNode_t found[64], others[64];
        size_t count = 64, neighbours = 64;
        switch (world.dice.below(4)) {
            case 0: CHECK(hipGraphGetNodes(graph, found, &count)); break;
            case 1: CHECK(hipGraphGetRootNodes(graph, found, &count)); break;
            case 2: CHECK(hipGraphGetEdges(graph, others, found, &count)); break;
            default:
                CHECK(hipGraphGetRootNodes(graph, others, &count));
                CHECK(hipGraphNodeGetDependentNodes(others[0], found, &neighbours));
                count = neighbours;
        }
        return {found, found + count};
    }

    // Gives a kernel node another salt, or turns it off until the next update.
    void edit_kernel() {
        for (hipGraphNode_t node : find_nodes()) {
            hipGraphNodeType type;
            hipKernelNodeParams params;
            CHECK(hipGraphNodeGetType(node, &type));
            if (type != hipGraphNodeTypeKernel) continue;
            CHECK(hipGraphKernelNodeGetParams(node, &params));
            unsigned salt = *(unsigned*)params.kernelParams[2];
            Work& one = *std::find_if(work.begin(), work.end(), [&](Work& one) { return one.salt == salt; });
            if (!has_branches() && world.dice.one_in(3)) {
                one.is_enabled = !one.is_enabled;
                CHECK(hipGraphNodeSetEnabled(exec, node, one.is_enabled));
            } else if (is_whole()) {
                // HIP can run a freed packet after such a change beside a node that is off.
                one.salt = world.dice.word();
                one.with_kernel_params([&](auto* changed) {
                    CHECK(hipGraphKernelNodeSetParams(node, changed));
                    CHECK(hipGraphExecKernelNodeSetParams(exec, node, changed));
                });
            }
            return;
        }
    }

    void change() {
        // HIP changes the arguments of a launch that is still running.
        world.claim(buffers(), HOST);
        if (world.dice.one_in(2) || !is_whole()) return edit_kernel();
        for (Work& one : work) one.salt = world.dice.word();
        hipGraph_t fresh = make();
        if (shape != embedded && world.dice.one_in(2)) {
            hipGraphNode_t refused;
            hipGraphExecUpdateResult result;
            CHECK(hipGraphExecUpdate(exec, fresh, &refused, &result));
            launch();
            world.claim(buffers(), HOST);
        }
        destroy();
        CHECK(hipGraphClone(&graph, fresh));
        CHECK(hipGraphDestroy(fresh));
        CHECK(hipGraphInstantiateWithFlags(&exec, graph, 0));
    }

    // A captured chain may still be running. HIP would free the arguments of a child graph's kernels under them.
    void destroy() {
        if (shape == embedded) world.claim(buffers(), HOST);
        if (has_branches()) world.await_callback(home);
        CHECK(hipGraphExecDestroy(exec));
        CHECK(hipGraphDestroy(graph));
    }
};
