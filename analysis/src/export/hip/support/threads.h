// ---- Threads
// Each has its own current device, last error, default stream and capture mode. They take turns as they did.

#include <condition_variable>
#include <functional>
#include <thread>

class Thread {
    std::thread thread;
    std::mutex mutex;
    std::condition_variable changed;
    std::function<void()> job;
    bool is_over = false;

    void serve() {
        for (std::unique_lock lock(mutex);; changed.notify_all()) {
            changed.wait(lock, [&] { return job || is_over; });
            if (is_over) return;
            lock.unlock();
            job();
            lock.lock();
            job = nullptr;
        }
    }

    void give(std::function<void()> calls) {
        std::lock_guard lock(mutex);
        if (!thread.joinable()) thread = std::thread([this] { serve(); });
        job = calls;
        changed.notify_all();
    }

public:
    // For a call during which other threads went on. It gets a moment to queue its work before they do.
    void start(std::function<void()> call) {
        give(call);
        std::unique_lock lock(mutex);
        changed.wait_for(lock, std::chrono::milliseconds(20), [&] { return !job; });
    }

    void wait() {
        std::unique_lock lock(mutex);
        changed.wait(lock, [&] { return !job; });
    }

    void run(std::function<void()> calls) { give(calls), wait(); }

    // HIP finishes the thread's own stream as it ends.
    void end() {
        std::unique_lock lock(mutex);
        is_over = true;
        changed.notify_all();
        lock.unlock();
        thread.join();
    }
};
