"""Hundreds of routers on one chassis, served by a stand-in for Neutron."""
