qgemm_add_library(QGemmDistributions
  Dealers.cpp
  Distributions.cpp
  Groups.cpp
  TileOrder.cpp
  LINK
  QGemmEmission)
