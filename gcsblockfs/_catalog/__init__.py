"""What is known about names: versions, absences and listings.

An answer is dated from when its request began, and use never renews it. Each reader applies its
own `Trust`. An expired version stays, so that its blocks can be renewed without data.

Nothing here takes a lock, so it may run in a signal handler or a finalizer. A race between threads
can lose an entry or keep the older of two, but never hides one of our own writes: those are
recorded in `Changes`, which every answer is checked against when it is used.
"""
