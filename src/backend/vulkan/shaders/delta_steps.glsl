// The columns of a row of steps. The keys' heads are numbered after the queries'.
int key_column(int head) { return head * args.heads.padded_key_size; }
int value_column(int head) { return key_column(2 * args.heads.key_heads) + head * args.heads.padded_value_size; }
int decay_column(int head) { return value_column(args.heads.value_heads) + 2 * head; }
