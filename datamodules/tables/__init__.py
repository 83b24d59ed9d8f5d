"""Tables: reading users' files, and encoding and batching their rows.

`user_table.load` turns a user's file into a `Table`, in these steps:

1. `sheet` finds the table in the file, with `header` and `workbook`.
2. `totals` leaves out summary rows, and `targets` reads the target.
3. `column_reading` decides each column's kind, and `cells` parses its cells.
4. `features` chooses the features, with `giveaways`, `sentinels` and `tails`.
5. `user_splits` chooses the split, with `copies`, `subjects` and `time_order`.

For each seed, `datamodule` then batches the rows, as `encoding` turns them into inputs.
"""
