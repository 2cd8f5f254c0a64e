"""A synthetic freight task that a model works live, in a small window.

The model books twelve loads with carriers, by rules that it reads from a tool. Carriers refuse some loads and restate a
price, and a supervisor changes her mind. No tool lists what has been booked, and the closing logbook asks for all of
it, so the outcome is checked exactly. The model must keep no notes, and must not read the folder, which holds each
seed's whole history.
"""
