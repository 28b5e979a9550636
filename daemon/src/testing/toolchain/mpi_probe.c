/* mpi_probe SEED SECONDS LOG: checks collectives, and appends `RANK SIZE EVENT TEXT` lines to LOG.
 *
 * Each line is one write to a file, since a launcher may hold back the output of a rank that hangs.
 * Every rank can work out every value, so no check relies on the MPI that it checks.
 */

#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <mpi.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MOST_RANKS 4
#define MOST_VALUES 70001
#define MESSAGES 8
#define ENTER(call) (note("enter", #call), call)

struct statistic {
    int most;
    double sum;
};

static int rank, size, log_file, reported;
static unsigned seed;
static long checked;
static int sent[MOST_RANKS * MOST_VALUES], received[MOST_RANKS * MOST_VALUES];
static struct statistic own[MOST_VALUES], reduced[MOST_VALUES];

static void note(const char *event, const char *text) {
    char line[300];
    int length = snprintf(line, sizeof line, "%d %d %s %s\n", rank, size, event, text);
    if (write(log_file, line, (size_t)length) != length) exit(1);
}

/* From 0 to 2^30 - 1, and different for every argument. */
static int value(int from, int to, int index) {
    unsigned mixed = (seed + 64u * (unsigned)index + 8u * (unsigned)from + (unsigned)to) * 2654435761u;
    return (int)((mixed ^ mixed >> 15) * 2246822519u >> 2);
}

static void expect(const char *call, int index, double expected, double actual) {
    char text[200];
    checked++;
    if (expected == actual || reported++) return;
    snprintf(text, sizeof text, "%s gave %.17g for %.17g at index %d", call, actual, expected, index);
    note("wrong", text);
}

static void forget(void) {
    for (int i = 0; i < MOST_RANKS * MOST_VALUES; i++) received[i] = -1;
}

static void broadcast(int count) {
    for (int root = 0; root < size; root++) {
        for (int i = 0; i < count; i++) received[i] = rank == root ? value(root, 7, i) : -1;
        ENTER(MPI_Bcast)(received, count, MPI_INT, root, MPI_COMM_WORLD);
        for (int i = 0; i < count; i++) expect("MPI_Bcast", i, value(root, 7, i), received[i]);
    }
}

/* Each pair of ranks has its own count, and the gaps between the blocks must stay untouched. */
static void all_to_all(int count) {
    int send_counts[MOST_RANKS], receive_counts[MOST_RANKS], offsets[MOST_RANKS];
    for (int peer = 0; peer < size; peer++) {
        send_counts[peer] = value(rank, peer, count) % (count + 1);
        receive_counts[peer] = value(peer, rank, count) % (count + 1);
        offsets[peer] = (size - 1 - peer) * count;
        for (int i = 0; i < count; i++) sent[offsets[peer] + i] = value(rank, peer, i);
    }
    forget();
    ENTER(MPI_Alltoallv)
    (sent, send_counts, offsets, MPI_INT, received, receive_counts, offsets, MPI_INT, MPI_COMM_WORLD);
    for (int peer = 0; peer < size; peer++)
        for (int i = 0; i < count; i++) {
            int expected = i < receive_counts[peer] ? value(peer, rank, i) : -1;
            expect("MPI_Alltoallv", offsets[peer] + i, expected, received[offsets[peer] + i]);
        }
}

/* Sends and receives are posted, and waited for, in an order that differs from rank to rank. */
static void shuffled_messages(int count) {
    int length = count / MESSAGES, operations = 2 * size * MESSAGES;
    int order[2 * MOST_RANKS * MESSAGES];
    MPI_Request requests[2 * MOST_RANKS * MESSAGES];
    MPI_Status statuses[2 * MOST_RANKS * MESSAGES];
    for (int i = 0; i < operations; i++) {
        int other = value(rank, 6, i) % (i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    for (int peer = 0; peer < size; peer++)
        for (int i = 0; i < count; i++) sent[peer * count + i] = value(rank, peer, i);
    forget();
    for (int i = 0; i < operations; i++) {
        int peer = order[i] / 2 / MESSAGES, tag = order[i] / 2 % MESSAGES;
        int at = peer * count + tag * length;
        if (order[i] % 2)
            ENTER(MPI_Isend)(sent + at, length, MPI_INT, peer, tag, MPI_COMM_WORLD, requests + i);
        else
            ENTER(MPI_Irecv)(received + at, length, MPI_INT, peer, tag, MPI_COMM_WORLD, requests + i);
    }
    ENTER(MPI_Waitall)(operations, requests, statuses);
    for (int peer = 0; peer < size; peer++)
        for (int i = 0; i < length * MESSAGES; i++)
            expect("MPI_Waitall", i, value(peer, rank, i), received[peer * count + i]);
}

static void max_and_sum(void *from, void *into, int *count, MPI_Datatype *type) {
    struct statistic *a = from, *b = into;
    (void)type;
    for (int i = 0; i < *count; i++) {
        if (a[i].most > b[i].most) b[i].most = a[i].most;
        b[i].sum += a[i].sum;
    }
}

/* The sums are of integers, so they are exact in any order. */
static void all_reduce(int count) {
    int lengths[] = {1, 1};
    MPI_Aint offsets[] = {offsetof(struct statistic, most), offsetof(struct statistic, sum)};
    MPI_Datatype members[] = {MPI_INT, MPI_DOUBLE}, packed, type;
    MPI_Op operation;
    ENTER(MPI_Type_create_struct)(2, lengths, offsets, members, &packed);
    MPI_Type_create_resized(packed, 0, sizeof(struct statistic), &type);
    MPI_Type_commit(&type);
    MPI_Op_create(max_and_sum, 1, &operation);
    for (int i = 0; i < count; i++) {
        own[i] = (struct statistic){value(rank, 4, i), value(rank, 5, i)};
        reduced[i] = (struct statistic){-1, -1};
    }
    ENTER(MPI_Allreduce)(own, reduced, count, type, operation, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) {
        double most = 0, sum = 0;
        for (int peer = 0; peer < size; peer++) {
            if (value(peer, 4, i) > most) most = value(peer, 4, i);
            sum += value(peer, 5, i);
        }
        expect("MPI_Allreduce", i, most, reduced[i].most);
        expect("MPI_Allreduce", i, sum, reduced[i].sum);
    }
    MPI_Op_free(&operation);
    MPI_Type_free(&type);
    MPI_Type_free(&packed);
}

int main(int argc, char **argv) {
    /* Short and long messages take different protocols. */
    static const int counts[] = {19, MOST_VALUES};
    char text[32];
    if (argc != 4 || (log_file = open(argv[3], O_WRONLY | O_APPEND)) < 0) return 1;
    seed = (unsigned)strtoul(argv[1], NULL, 10);
    /* A rank ends by itself even if whoever should end it has been killed. */
    alarm((unsigned)atoi(argv[2]));
    ENTER(MPI_Init)(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < 2 && size <= MOST_RANKS; i++) {
        broadcast(counts[i]);
        all_to_all(counts[i]);
        shuffled_messages(counts[i]);
        all_reduce(counts[i]);
    }
    ENTER(MPI_Finalize)();
    snprintf(text, sizeof text, "%ld", checked);
    note("done", text);
    return 0;
}
