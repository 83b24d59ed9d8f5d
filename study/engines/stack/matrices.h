/* Transposes and a product, for matrices that are small enough to stay in the cache. */

/* A block of the product, BLOCK_ROWS by BLOCK_VECTORS, stays in the vector registers. AVX-512 and
 * NEON have 32 of them, and AVX2 and SSE 16. */
#if defined(__AVX512F__)
enum { BLOCK_VECTORS = 4, BLOCK_ROWS = 6 };
#elif defined(__aarch64__)
enum { BLOCK_VECTORS = 4, BLOCK_ROWS = 4 };
#else
enum { BLOCK_VECTORS = 2, BLOCK_ROWS = 6 };
#endif

/* Element (i, j) is values[i * row_step + j * column_step], so a transposed view costs nothing. */
typedef struct { const float *values; int rows, columns; size_t row_step, column_step; } Matrix;

/* result = (a b + bias) * factor. The lines of b, factor and result are `stride` long, which is
 * whole vectors. `bias` has one value for each line, and it and `factor` may be NULL. */
typedef struct {
    Matrix a;
    const float *b, *bias, *factor;
    float *result;
    size_t stride;
} Product;

/* result[j][i] = values[i][j], four by four where they fit. */
static void transpose(const float *values, int rows, int columns, float *result, size_t stride) {
    int whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
    for (int i = 0; i < whole_rows; i += 4)
        for (int j = 0; j < whole_columns; j += 4) {
            const float *from = values + (size_t)i * columns + j;
            Quad a = *(Quad *)from, b = *(Quad *)(from + columns);
            Quad c = *(Quad *)(from + 2 * columns), d = *(Quad *)(from + 3 * columns);
            UNROLLED for (int k = 0; k < 4; k++)
                *(Quad *)(result + (j + k) * stride + i) = (Quad){a[k], b[k], c[k], d[k]};
        }
    for (int i = 0; i < rows; i++)
        for (int j = i < whole_rows ? whole_columns : 0; j < columns; j++)
            result[j * stride + i] = values[(size_t)i * columns + j];
}

/* Returns the elements of a and b in turns, starting with each one's element `first`. */
INLINE Vector interleaved(Vector a, Vector b, const int first) {
#ifdef __clang__
    Vector result;
    UNROLLED for (int i = 0; i < LANES; i++) result[i] = (i % 2 ? b : a)[first + i / 2];
    return result;
#else
    int32_t __attribute__((vector_size(sizeof(Vector)))) places;
    UNROLLED for (int i = 0; i < LANES; i++) places[i] = first + i / 2 + i % 2 * LANES;
    return __builtin_shuffle(a, b, places);
#endif
}

/* A faster transpose, for lines of whole vectors. The result's lines are padded with zeros. */
static void transpose_vectors(const float *values, size_t lines, size_t stride, float *result) {
    for (size_t i = 0, width = padded(lines); i < lines; i += LANES)
        for (size_t j = 0; j < stride; j += LANES) {
            Vector tile[LANES], next[LANES];
            UNROLLED for (int k = 0; k < LANES; k++)
                tile[k] = i + k < lines ? *(Vector *)(values + (i + k) * stride + j) : (Vector){0};
            UNROLLED for (int round = 1; round < LANES; round *= 2) {
                UNROLLED for (int k = 0; k < LANES; k++)
                    next[k] = interleaved(tile[k / 2], tile[(k + LANES) / 2], k % 2 * LANES / 2);
                UNROLLED for (int k = 0; k < LANES; k++) tile[k] = next[k];
            }
            UNROLLED for (int k = 0; k < LANES; k++)
                *(Vector *)(result + (j + k) * width + i) = tile[k];
        }
}

/* Computes the block at this line and column. Its sizes are constants, so its loops unroll. */
INLINE void multiply_block(const Product *p, size_t line, size_t column, const int rows,
                           const int vectors) {
    Vector sums[BLOCK_ROWS][4];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[i][v] = (p->bias ? p->bias[line + i] : 0) - (Vector){0};
    const float *a = p->a.values + line * p->a.row_step, *b = p->b + column;
    for (int k = 0; k < p->a.columns; k++, a += p->a.column_step, b += p->stride)
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[i][v] += a[i * p->a.row_step] * ((const Vector *)b)[v];
    size_t corner = line * p->stride + column;
    if (p->factor)
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[i][v] *= ((const Vector *)(p->factor + corner + i * p->stride))[v];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < vectors; v++)
            ((Vector *)(p->result + corner + i * p->stride))[v] = sums[i][v];
}

/* Computes a few vectors' columns for all lines, while that part of b stays in the L1 cache. */
INLINE void multiply_panel(const Product *p, size_t column, const int vectors) {
    int i = 0;
    for (; i + BLOCK_ROWS <= p->a.rows; i += BLOCK_ROWS)
        multiply_block(p, i, column, BLOCK_ROWS, vectors);
    for (; i + 2 <= p->a.rows; i += 2) multiply_block(p, i, column, 2, vectors);
    if (i < p->a.rows) multiply_block(p, i, column, 1, vectors);
}

/* A function for each width, or the compiler runs out of registers for the loops' counters. */
#define NOINLINE __attribute__((noinline)) static
NOINLINE void multiply_1(Product p, size_t column) { multiply_panel(&p, column, 1); }
NOINLINE void multiply_2(Product p, size_t column) { multiply_panel(&p, column, 2); }
NOINLINE void multiply_3(Product p, size_t column) { multiply_panel(&p, column, 3); }
NOINLINE void multiply_4(Product p, size_t column) { multiply_panel(&p, column, 4); }

static void multiply(Product p) {
    for (size_t column = 0; column < p.stride; column += BLOCK_VECTORS * LANES) {
        size_t left = (p.stride - column) / LANES;
        switch (left < BLOCK_VECTORS ? left : BLOCK_VECTORS) {
        case 1: multiply_1(p, column); break;
        case 2: multiply_2(p, column); break;
        case 3: multiply_3(p, column); break;
        case 4: multiply_4(p, column); break;
        }
    }
}
