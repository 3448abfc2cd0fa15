/* A fake libnccl.so.2, with the signatures of nccl.h. It sums the buffers of the fake libcuda: within a
 * process, or between two over TCP, where the id holds the address of rank 0 as NCCL's does.
 * It listens on $LAB_ADDRESS, or else on the address of the host's name. The file /etc/lab/firewall refuses joins. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE };
typedef union { char internal[128]; struct sockaddr_in address; } Id;
typedef struct { int peer, rank, ranks; unsigned *buffer; size_t count; } Communicator;
static Communicator *group[64];
static int grouped, listener;

const char *ncclGetErrorString(int status) { return status == SYSTEM_ERROR ? "unhandled system error" : "invalid usage"; }

static Communicator *make(int peer, int rank, int ranks) {
    Communicator made = {peer, rank, ranks};
    return memcpy(malloc(sizeof made), &made, sizeof made);
}

int ncclCommInitAll(Communicator **communicators, int count, const int *devices) {
    for (int rank = 0; rank < count; rank++) communicators[rank] = make(0, rank, count);
    return devices ? INVALID_ARGUMENT : SUCCESS;
}

int ncclGetUniqueId(Id *id) {
    char name[256];
    socklen_t size = sizeof id->address;
    gethostname(name, sizeof name);
    *id = (Id){.address = {.sin_family = AF_INET}};
    memcpy(&id->address.sin_addr, gethostbyname(getenv("LAB_ADDRESS") ?: name)->h_addr, 4);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    return bind(listener, (void *)id, size) || listen(listener, 1) || getsockname(listener, (void *)id, &size) ? SYSTEM_ERROR : SUCCESS;
}

int ncclCommInitRank(Communicator **communicator, int ranks, Id id, int rank) {
    int peer = rank ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
    if (rank && (!access("/etc/lab/firewall", F_OK) || connect(peer, (void *)&id, sizeof id.address))) {
        puts("host:1:1 [0] misc/socket.cc:1 NCCL WARN the stand-in cannot connect");
        return fflush(stdout), SYSTEM_ERROR;
    }
    puts("host:1:1 [0] NCCL INFO Using network Socket");
    fflush(stdout);
    *communicator = make(peer, rank, ranks);
    return ranks == 2 ? SUCCESS : INVALID_ARGUMENT;
}

int ncclGroupStart(void) { return grouped = 0; }

int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, Communicator *communicator, void *stream) {
    communicator->buffer = to, communicator->count = count;
    group[grouped++] = communicator;
    return from == to && type == 3 && operation == 0 && !stream ? SUCCESS : INVALID_ARGUMENT;
}

int ncclGroupEnd(void) {
    Communicator *first = group[0];
    size_t bytes = first->count * sizeof(unsigned);
    unsigned *sum = calloc(bytes, 1);
    if (!first->peer && grouped != first->ranks) return INVALID_USAGE;
    for (int sender = 0; first->peer && sender < 2; sender++)
        if ((sender == first->rank ? send(first->peer, first->buffer, bytes, 0) : recv(first->peer, sum, bytes, MSG_WAITALL)) != bytes)
            return SYSTEM_ERROR;
    for (int each = 0; each < grouped; each++)
        for (size_t i = 0; i < first->count; i++) sum[i] += group[each]->buffer[i];
    for (int each = 0; each < grouped; each++) memcpy(group[each]->buffer, sum, bytes);
    return SUCCESS;
}

int ncclCommDestroy(Communicator *communicator) { return free(communicator), SUCCESS; }
