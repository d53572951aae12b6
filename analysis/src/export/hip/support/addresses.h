// ---- Where the recorded memory lies in this run

constexpr int HOST = -1;
// New memory holds this in the second run, and at recorded addresses, to tell the bytes that nothing wrote.
constexpr char MARK = char(0xa7);
inline bool marks_memory() { return is_second_run || keeps_addresses; }

// Work that the recording did not have must neither wait for the program's streams nor break its captures.
template <typename Work>
hipError_t on_the_side(Work work) {
    hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;
    hipStream_t stream;
    (void)hipThreadExchangeStreamCaptureMode(&mode);
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    hipError_t status = work(stream);
    CHECK(hipStreamSynchronize(stream));
    CHECK(hipStreamDestroy(stream));
    (void)hipThreadExchangeStreamCaptureMode(&mode);
    return status;
}

// The address by which kernels reach host memory.
inline char* on_gpu(char* memory) {
    void* found;
    return hipHostGetDevicePointer(&found, memory, 0) == hipSuccess ? (char*)found : memory;
}

// A stretch of addresses in which the recorded program had memory.
struct Block {
    uint64_t address, size;
    int device;
};
inline std::vector<Block> mapped_blocks;

inline bool map_block(Block block) {
    void *wanted = (void*)block.address, *found = nullptr;
    if (block.device == HOST)
        return mprotect(wanted, block.size, PROT_READ | PROT_WRITE) == 0 &&
               hipHostRegister(wanted, block.size, hipHostRegisterMapped) == hipSuccess && on_gpu((char*)wanted) == wanted;
    hipMemAllocationProp properties = {};
    properties.type = hipMemAllocationTypePinned;
    properties.location = {hipMemLocationTypeDevice, block.device};
    hipMemGenericAllocationHandle_t handle;
    int devices = 0;
    munmap(wanted, block.size);
    if (hipGetDeviceCount(&devices) || hipMemAddressReserve(&found, block.size, 0, wanted, 0) || found != wanted ||
        hipMemCreate(&handle, block.size, &properties, 0) || hipMemMap(wanted, block.size, 0, handle, 0))
        return false;
    for (int device = 0; device < devices; device++) {
        hipMemAccessDesc access = {{hipMemLocationTypeDevice, device}, hipMemAccessFlagsProtReadWrite};
        if (hipMemSetAccess(wanted, block.size, &access, 1) && device == block.device) return false;
    }
    return on_the_side([&](hipStream_t stream) { return hipMemsetAsync(wanted, MARK, block.size, stream); }) == hipSuccess;
}

enum Run { IN_FIRST_RUN, IN_SECOND_RUN };

// Maps each block that this machine lets it have. HIP must not have started, or it may have taken their addresses.
inline void keep_addresses(Run run, std::initializer_list<Block> blocks) {
    if (is_second_run != (run == IN_SECOND_RUN)) return;
    std::vector<Block> held;
    for (Block block : blocks)
        if (mmap((void*)block.address, block.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == (void*)block.address)
            held.push_back(block);
    for (Block block : held)
        if (map_block(block)) mapped_blocks.push_back(block);
    keeps_addresses = !mapped_blocks.empty();
    if (mapped_blocks.size() < blocks.size() && run == IN_FIRST_RUN) doubt = "memory could not be put at its recorded addresses";
}

// By their recorded addresses: the allocations, and the addresses in code and in the device's heap that results have shown.
struct Place {
    uint64_t size;
    char* now;
};
inline std::map<uint64_t, Place> places;
inline std::map<uint64_t, char*> found_addresses;
inline std::map<char**, char*> replaced;
inline std::recursive_mutex places_mutex;

[[gnu::noinline]] inline void was_at(const void* now, uint64_t recorded, uint64_t size) {
    std::lock_guard lock(places_mutex);
    auto first = places.lower_bound(recorded);
    if (first != places.begin() && std::prev(first)->first + std::prev(first)->second.size > recorded) first--;
    places.erase(first, places.lower_bound(recorded + size));
    places[recorded] = {size, (char*)now};
}

enum Kind { DEVICE, POOLED, SHARED };

// If the recorded address is mapped, that takes the allocation's place.
[[gnu::noinline]] inline void was_at(char*& variable, uint64_t recorded, uint64_t size, Kind kind) {
    std::lock_guard lock(places_mutex);
    for (Block block : mapped_blocks)
        if (recorded - block.address < block.size && (block.device == HOST) == (kind == SHARED))
            replaced[&variable] = variable, variable = (char*)recorded;
    // The trace lacks what the CPU put into a flag that a stream writes first. Any garbage could end a wait for it.
    if (kind == SHARED && size <= 4096) memset(variable, 0, size);
    if (kind == DEVICE && marks_memory())
        (void)on_the_side([&](hipStream_t stream) { return hipMemsetAsync(variable, MARK, size, stream); });
    was_at(variable, recorded, size);
}

inline void mark(hipArray_t array) {
    hipChannelFormatDesc format;
    hipMemcpy3DParms copy = {};
    unsigned flags;
    if (!marks_memory() || hipArrayGetInfo(&format, &copy.extent, &flags, array) != hipSuccess) return;
    copy.extent.height += copy.extent.height == 0, copy.extent.depth += copy.extent.depth == 0;
    size_t row = copy.extent.width * (format.x + format.y + format.z + format.w) / 8;
    std::string marks(row * copy.extent.height * copy.extent.depth, MARK);
    copy.srcPtr = {marks.data(), row, copy.extent.width, copy.extent.height}, copy.dstArray = array, copy.kind = hipMemcpyHostToDevice;
    (void)on_the_side([&](hipStream_t stream) { return hipMemcpy3DAsync(&copy, stream); });
}

// What HIP returned, for the calls that free an allocation or check its bounds.
[[gnu::noinline]] inline char* as_allocated(char*& variable) {
    std::lock_guard lock(places_mutex);
    return replaced.count(&variable) ? replaced[&variable] : variable;
}

inline uint64_t distance(uint64_t a, uint64_t b) { return a < b ? b - a : a - b; }

// Null unless it lies in an allocation, or at the end of one.
inline char* in_allocation(uint64_t recorded) {
    auto next = places.upper_bound(recorded);
    if (next == places.begin()) return nullptr;
    auto& [start, place] = *std::prev(next);
    return recorded - start <= place.size ? place.now + (recorded - start) : nullptr;
}

inline bool could_be_address(uint64_t word) { return word >> 32 != 0 && word >> 47 == 0; }

// What a recorded word is in this run.
inline char* moved(uint64_t recorded) {
    constexpr uint64_t REACH = 64 << 20;
    std::lock_guard lock(places_mutex);
    if (char* now = in_allocation(recorded)) return now;
    auto nearest = found_addresses.lower_bound(recorded);
    if (nearest != found_addresses.begin() && (nearest == found_addresses.end() || recorded - std::prev(nearest)->first < nearest->first - recorded))
        nearest--;
    if (nearest == found_addresses.end() || distance(nearest->first, recorded) > REACH) return (char*)recorded;
    return nearest->second + (recorded - nearest->first);
}

// Whether two words are the same address, of an allocation or of something that no call shows: a device function, a
// variable, or the heap. The GPU's memory has addresses in the process too, so one of the latter is mapped here.
inline bool is_same_address(uint64_t recorded, uint64_t here) {
    constexpr uint64_t NEAR = 1ull << 40;
    if (!could_be_address(recorded) || !could_be_address(here)) return false;
    std::lock_guard lock(places_mutex);
    if (char* now = in_allocation(recorded)) return now == (char*)here;
    unsigned char is_resident;
    if (mincore((void*)(here & ~4095ull), 1, &is_resident) != 0) return false;
    for (auto& [start, place] : places)
        if (distance(start, recorded) > NEAR || here - uint64_t(place.now) < place.size) return false;
    found_addresses[recorded] = (char*)here;
    return true;
}

inline void put(void* place, const void* pointer) { memcpy(place, &pointer, sizeof pointer); }

inline void translate(char* bytes, size_t size) {
    for (size_t at = 0; at + 8 <= size; at++)
        if (uint64_t word = word_at(bytes + at); could_be_address(word))
            if (char* now = moved(word); now != (char*)word) put(bytes + at, now), at += 7;
}
