// A library that only the folder libraries/toy describes, and with -DCLIENT a program that uses it.
int toy_create(void** handle);
int toy_sum(void* handle, const int* values, int count, int* sum);

#ifdef CLIENT
int main(void) {
    void* handle;
    int values[] = {1, 2, 39}, sum;
    return toy_create(&handle) || toy_sum(handle, values, 3, &sum) || !toy_sum(handle, values, 0, &sum);
}
#else
static int state;

int toy_create(void** handle) { return *handle = &state, 0; }

int toy_sum(void* handle, const int* values, int count, int* sum) {
    for (int i = *sum = 0; i < count; i++) *sum += values[i];
    return handle != &state || count == 0;
}

int toy_version(int* major, int* minor) { return *major = 4, *minor = 5, 0; }
#endif
