// Verifies and rewrites memory in one pass. A block takes a chunk, each thread PAIRS 16-byte pairs
// of words. The including file sets PAIRS.

#include "common.cuh"

constexpr int THREADS = 256;
constexpr int CHUNK_WORDS = THREADS * PAIRS * 2;
// Past this many, counting errors would only slow the pass down.
constexpr u64 MOST_ERRORS = 1 << 20;

enum : u64 { NONE, SOLID, ADDRESS, WALKING, RANDOM };

struct Pattern {
    u64 kind, key, invert;
};

struct Span {
    u64 *address;
    // An even number.
    u64 words;
    // The pattern's index of the first word.
    u64 origin;
};

typedef u64 Words[PAIRS * 2];

// How far a thread's word lies from its first.
__device__ constexpr int offset(int word) { return word / 2 * THREADS * 2 + word % 2; }

template <typename Function> __device__ inline void for_each_word(Function function) {
#pragma unroll
    for (int word = 0; word < PAIRS * 2; word++) function(word);
}

__device__ inline void generate(Words &words, const Pattern &pattern, u64 first) {
    const u64 key = pattern.key;
    if (pattern.kind == RANDOM) {
        for_each_word([&](int word) { words[word] = mix(key + first + offset(word)); });
    } else if (pattern.kind == WALKING) {
        for_each_word([&](int word) { words[word] = 1ull << (key + first + offset(word)) % 64; });
    } else {
        const u64 stride = pattern.kind == ADDRESS ? 8 : 0;
        for_each_word([&](int word) { words[word] = key + stride * (first + offset(word)); });
    }
    for_each_word([&](int word) { words[word] ^= pattern.invert; });
}

__device__ inline void load(Words &words, const Span &span, u64 first) {
#pragma unroll
    for (int word = 0; word < PAIRS * 2; word += 2) {
        if (first + offset(word) < span.words) {
            asm volatile("ld.global.v2.u64 {%0, %1}, [%2];"
                         : "=l"(words[word]), "=l"(words[word + 1])
                         : "l"(span.address + first + offset(word)));
        }
    }
}

__device__ inline void store(const Words &words, const Span &span, u64 first) {
#pragma unroll
    for (int word = 0; word < PAIRS * 2; word += 2) {
        if (first + offset(word) < span.words) {
            *(ulonglong2 *)(span.address + first + offset(word)) = {words[word], words[word + 1]};
        }
    }
}

// A thread that gets false must not store, so that the host can read the wrong word again.
__device__ inline bool verify(const Words &found, const Words &expected, const Span &span,
                              u64 first, Tally *tally) {
    u64 difference = 0;
    for_each_word([&](int word) {
        if (first + offset(word) < span.words) difference |= found[word] ^ expected[word];
    });
    if (difference == 0) return true;
    if (*(volatile u64 *)&tally->wrong < MOST_ERRORS) {
        for_each_word([&](int word) {
            if (first + offset(word) < span.words && found[word] != expected[word]) {
                report(tally, 1, first + offset(word), found[word]);
            }
        });
    }
    return false;
}
