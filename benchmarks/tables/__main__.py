from benchmarks.tables import tables

for page, texts in tables().items():
    print(f"# {page}", *texts, "", sep="\n\n")
