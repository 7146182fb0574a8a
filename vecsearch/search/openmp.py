"""Keeps FAISS on the calling thread. Our own pool supplies the parallelism, and survives a fork."""

import faiss


class faiss_threads:
    """Limits the OpenMP threads of FAISS calls made by this thread, and restores the setting afterwards."""

    def __init__(self, count: int = 1) -> None:
        self.count = count

    def __enter__(self) -> None:
        self.before = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(self.count)

    def __exit__(self, *error: object) -> None:
        faiss.omp_set_num_threads(self.before)
